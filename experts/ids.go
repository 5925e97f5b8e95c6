package experts

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/ggmlcap/ggmlcap/routing"
)

// IDError names a token whose ids a kernel could not use. That token's output is not valid.
// If several tokens are bad, it names one of them.
type IDError struct {
	// Token counts from 0 within its op.
	Token uint32
	// Repeated says that the token names one expert twice. Otherwise an id is out of range.
	Repeated bool
	// Gather says that the id is a row of an embedding table, not an expert.
	Gather bool
}

func (e *IDError) Error() string {
	switch {
	case e.Gather:
		return fmt.Sprintf("token %d has an id past the end of the embedding table", e.Token)
	case e.Repeated:
		return fmt.Sprintf("token %d names one expert twice, which only the matvec routes allow", e.Token)
	default:
		return fmt.Sprintf("token %d names an expert past the last one", e.Token)
	}
}

// IDUse says how an op uses its ids: all that is needed to turn what its kernels report into an error.
type IDUse struct {
	Gather bool
	// RequestTokens is how many of the request's tokens stand for one of the caller's.
	RequestTokens uint32
}

// Check returns an *IDError for each fault that kernels have stored, or nil.
func (u IDUse) Check(faults *[routing.FaultBytes]byte) error {
	var err error
	for _, fault := range [...]int{routing.FaultOutOfRange, routing.FaultRepeated} {
		if stored := binary.LittleEndian.Uint32(faults[4*fault:]); stored != 0 {
			err = errors.Join(err, &IDError{(stored - 1) / u.RequestTokens, fault == routing.FaultRepeated, u.Gather})
		}
	}
	return err
}
