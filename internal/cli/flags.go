package cli

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/internal/job"
	"github.com/ggmlcap/ggmlcap/routing"
)

var backends = []routing.Backend{routing.Metal, routing.CUDA, routing.CPU}

// complete offers values for a flag that has just been added, so it cannot fail.
func complete(command *cobra.Command, flag string, directive cobra.ShellCompDirective, values ...string) {
	_ = command.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, directive))
}

// targetFlag is --target.
type targetFlag struct{ name string }

func (f *targetFlag) add(command *cobra.Command) {
	var names []string
	for _, target := range capability.Targets() {
		names = append(names, target.Name)
	}
	command.Flags().StringVar(&f.name, "target", "", "plan for a saved target, or for one of "+strings.Join(names, ", "))
	complete(command, "target", cobra.ShellCompDirectiveDefault, names...)
}

// load returns nil if there is no target.
func (f *targetFlag) load() (*routing.Target, error) {
	if f.name == "" {
		return nil, nil
	}
	return capability.LoadTarget(f.name)
}

// deviceFlags choose the device.
type deviceFlags struct {
	target           targetFlag
	backend, library string
	threads          int
}

func (f *deviceFlags) add(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&f.backend, "backend", string(ggmlcap.Auto), "auto, metal, cuda or cpu; only auto falls back")
	flags.StringVar(&f.library, "metal-lib", "", "use this stand-in `FILE`, built by tools/metalsim, in place of Metal")
	flags.IntVar(&f.threads, "threads", 0, "CPU threads (default: one for each core)")
	complete(command, "backend", cobra.ShellCompDirectiveNoFileComp, "auto", "metal", "cuda", "cpu")
}

func (f *deviceFlags) addWithTarget(command *cobra.Command) {
	f.add(command)
	f.target.add(command)
}

func (f *deviceFlags) config() (ggmlcap.Config, error) {
	backend := routing.Backend(strings.ToLower(f.backend))
	if backend != ggmlcap.Auto && !slices.Contains(backends, backend) {
		return ggmlcap.Config{}, fmt.Errorf("--backend is %q, and must be auto, metal, cuda or cpu", f.backend)
	}
	target, err := f.target.load()
	return ggmlcap.Config{Backend: backend, Target: target, MetalLibrary: f.library, Threads: f.threads}, err
}

// use opens the device for the length of work.
func (f *deviceFlags) use(command *cobra.Command, work func(*ggmlcap.Device) error) error {
	config, err := f.config()
	if err != nil {
		return err
	}
	device, err := ggmlcap.Open(config)
	if err != nil {
		return err
	}
	tell(command, "%s", device.Choice())
	return errors.Join(work(device), device.Close())
}

// settingFlags choose routes and accuracy.
type settingFlags struct {
	fields                []string
	exact, batchInvariant bool
}

func (f *settingFlags) add(command *cobra.Command) {
	flags := command.Flags()
	flags.StringSliceVar(&f.fields, "routing", nil, "set one `FIELD=VALUE` of the routing policy, such as expert_mm_threshold=16")
	flags.BoolVar(&f.exact, "exact", false, "keep the CPU's activations in F32")
	flags.BoolVar(&f.batchInvariant, "batch-invariant", false, "make a token's output bits independent of the token count")
}

func (f *settingFlags) settings() (job.Settings, error) {
	policy := routing.DefaultPolicy()
	fields, err := assignments("--routing", f.fields)
	if err != nil {
		return job.Settings{}, err
	}
	for name, text := range fields {
		value := jsontext.Value(text)
		if !value.IsValid() {
			value = jsontext.Value(strconv.Quote(text))
		}
		err := json.Unmarshal(fmt.Appendf(nil, "{%q:%s}", name, value), &policy, json.RejectUnknownMembers(true))
		known := []routing.TensorPreference{routing.AutoProbe, routing.ForceSimd}
		if err != nil || value.Kind() == 'n' || !slices.Contains(known, policy.DenseTensorMm) || !slices.Contains(known, policy.ExpertTensorMm) {
			defaults, _ := json.Marshal(routing.DefaultPolicy())
			return job.Settings{}, fmt.Errorf("--routing %s=%s: no such field or value; the defaults are %s, and force_simd can replace auto_probe",
				name, text, defaults)
		}
	}
	return job.Settings{Policy: policy, Exact: f.exact, BatchInvariant: f.batchInvariant}, nil
}

// assignments reads the values of a flag that is repeated as NAME=VALUE.
func assignments(flag string, texts []string) (map[string]string, error) {
	values := map[string]string{}
	for _, text := range texts {
		name, value, _ := strings.Cut(text, "=")
		if name == "" || value == "" {
			return nil, fmt.Errorf("%s %q is not NAME=VALUE", flag, text)
		}
		if _, repeated := values[name]; repeated {
			return nil, fmt.Errorf("%s gives %s twice", flag, name)
		}
		values[name] = value
	}
	return values, nil
}

// tokenFlag is --tokens.
type tokenFlag struct{ counts []uint }

func (f *tokenFlag) add(command *cobra.Command, usage string, defaults ...uint) {
	command.Flags().UintSliceVar(&f.counts, "tokens", defaults, usage)
}

func (f *tokenFlag) list() (counts []uint32, err error) {
	for _, count := range f.counts {
		if count == 0 || count > math.MaxUint32 {
			return nil, fmt.Errorf("--tokens has %d, and a count must be from 1 to %d", count, uint32(math.MaxUint32))
		}
		if !slices.Contains(counts, uint32(count)) {
			counts = append(counts, uint32(count))
		}
	}
	return counts, nil
}

func addJSONFlag(command *cobra.Command) *bool {
	return command.Flags().Bool("json", false, "print JSON")
}

func completeModel(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return []string{"gguf"}, cobra.ShellCompDirectiveFilterFileExt
}
