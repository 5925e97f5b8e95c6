package cuda

import (
	"crypto/sha256"
	"embed"
	"encoding/binary"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
	"github.com/ggmlcap/ggmlcap/routing/cudaplan"
)

//go:embed kernels
var embedded embed.FS

type fileSet struct {
	names, texts []string
	hash         string
}

var kernelFiles = sync.OnceValue(func() fileSet {
	var files fileSet
	entries, _ := fs.ReadDir(embedded, "kernels") // embedded files cannot fail to be read
	for _, entry := range entries {
		text, _ := embedded.ReadFile("kernels/" + entry.Name())
		files.names, files.texts = append(files.names, entry.Name()), append(files.texts, string(text))
	}
	files.hash = fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(slices.Concat(files.names, files.texts), "\x00"))))
	return files
})

// compileOptions targets one compute capability. Hopper's own instructions need its "a" variant.
func compileOptions(major, minor int32) []string {
	architecture := fmt.Sprintf("--gpu-architecture=sm_%d%d", major, minor)
	if major == hopper {
		architecture += "a"
	}
	return []string{architecture, "--std=c++20", "--device-as-default-execution-space"}
}

// sourceOf instantiates a launch's kernel. Parameters become macros, and the compiler checks the sizes
// that the planner assumed.
func sourceOf(launch *routing.Launch) (string, error) {
	var source strings.Builder
	define := func(name string, value any) { fmt.Fprintf(&source, "#define %s %v\n", strings.ToUpper(name), value) }
	define("shared_bytes", launch.SharedBytes)
	values := map[string]string{}
	for _, parameter := range launch.Kernel.Parameters {
		define(parameter.Name, parameter.Value)
		values[parameter.Name] = parameter.Value
	}
	if name, typed := values[cudaplan.TypeParameter]; typed {
		t, err := ggml.ParseType(name)
		if err != nil {
			return "", err
		}
		define("block_values", t.BlockValues())
		define("block_bytes", t.BlockBytes())
		define("unit_bytes", cudaplan.UnitBytes(t))
		if entries, alphabet := tablesOf(t); entries != nil {
			define("codebook", list(len(entries), func(i int) string { return strconv.Itoa(int(entries[i])) }))
			define("alphabet", list(len(alphabet), func(i int) string { return strconv.Itoa(int(alphabet[i])) }))
		}
	}
	if tokens, err := strconv.Atoi(values["tokens"]); err == nil && launch.Kernel.Name == "tile" && values["hopper"] == "1" {
		// Inline assembly must spell out each of a thread's sums.
		sums := tokens / 2
		registers := func(first, count int) string {
			return list(count, func(i int) string { return "%" + strconv.Itoa(first+i) })
		}
		define("wgmma_text", fmt.Sprintf(`"wgmma.mma_async.sync.aligned.m64n%dk16.f32.f16.f16 {%s}, {%s}, %s, 1, 1, 1, 0;"`,
			tokens, registers(0, sums), registers(sums, 4), registers(sums+4, 1)))
		define("wgmma_sums", list(sums, func(i int) string { return fmt.Sprintf(`"+f"(sums[%d])`, i) }))
	}
	fmt.Fprintf(&source, "#include \"%s.cu\"\nstatic_assert(sizeof(Parameters) == %d, \"the planner passes other parameters\");\n",
		launch.Kernel.Name, addressBytes*len(launch.Bindings)+binary.Size(launch.Arguments))
	return source.String(), nil
}

func list(count int, item func(int) string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = item(i)
	}
	return strings.Join(items, ",")
}
