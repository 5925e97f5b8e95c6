// Names that Apple's library takes and this one does not model. A source that gives one to something
// at program scope is refused, as it would be on a Mac.
#pragma once

typedef struct metalsim_reserved quad, quad2, quad3, quad4, complex, imaginary, llong, ullong;
typedef struct metalsim_reserved half8, half16, float8, float16, int8, int16, uint8, uint16;

namespace metal {

struct access;
struct address;
struct bias;
struct component;
struct coord;
struct filter;
struct level;
struct numeric_limits;
struct sampler;
struct uniform;

void cross(quad&), distance(quad&), fract(quad&), length(quad&), normalize(quad&), reflect(quad&), rotate(quad&);
void saturate(quad&), smoothstep(quad&), step(quad&), transpose(quad&);

}  // namespace metal
