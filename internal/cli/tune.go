package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/internal/atomicfile"
	"github.com/ggmlcap/ggmlcap/internal/bench"
)

type tuneFlags struct {
	device deviceFlags
	timing timingFlags

	types, shapes []string
	out           string
	asJSON        *bool
}

func tuneCommand() *cobra.Command {
	var f tuneFlags
	command := &cobra.Command{
		Use:   "tune",
		Short: "Measure a device's tile choices and bandwidth, and save them as a target",
		Long: `Times each candidate of each kernel choice on dense products, checks its result, and keeps it if it is 3% faster
than the planner's own rule. Give the saved file to --target.`,
		Example: "  ggmlcap tune --out my-mac.json\n  ggmlcap tune --type Q4_K --shape 14336x4096 --out llama.json",
		Args:    cobra.NoArgs,
		RunE:    f.run,
	}
	f.device.addWithTarget(command)
	f.timing.add(command, 5)
	flags := command.Flags()
	flags.StringSliceVar(&f.types, "type", []string{"Q4_K", "Q8_0"}, "weight types to time")
	flags.StringSliceVar(&f.shapes, "shape", []string{"4096x4096", "1536x6144"}, "shapes to time, each as `NxK`")
	flags.StringVarP(&f.out, "out", "o", "target.json", "save the target in this `FILE`")
	f.asJSON = addJSONFlag(command)
	return command
}

func (f *tuneFlags) tuner() (tuner bench.Tuner, err error) {
	if tuner.Options, err = f.timing.options(&settingFlags{}); err != nil {
		return tuner, err
	}
	tuner.Options.Verify = true
	for _, weightType := range f.types {
		for _, text := range f.shapes {
			shape := bench.Shape{Op: "mul_mat", Type: weightType}
			if _, err := fmt.Sscanf(text+"\n", "%dx%d\n", &shape.N, &shape.K); err != nil {
				return tuner, fmt.Errorf("--shape %q is not NxK", text)
			}
			tuner.Shapes = append(tuner.Shapes, shape)
		}
	}
	tuner.Config, err = f.device.config()
	return tuner, err
}

func (f *tuneFlags) run(command *cobra.Command, _ []string) error {
	tuner, err := f.tuner()
	if err != nil {
		return err
	}
	if err := f.device.use(command, func(device *ggmlcap.Device) (err error) {
		target := device.Target()
		if tuner.Config.Target = &target; !device.Info().Simulated {
			target.ReadBytesPerSecond, err = bench.Bandwidth(command.Context(), device, tuner.Options)
		}
		return err
	}); err != nil {
		return err
	}
	steps := 0
	for _, knob := range capability.Knobs(tuner.Config.Target) {
		steps += len(knob.Candidates)
	}
	bar := newProgress(command, steps)
	tuner.Options.Progress = bar.step
	target, trials, err := tuner.Tune(command.Context())
	if bar.clear(); err != nil {
		return err
	}
	text, err := capability.MarshalTarget(target)
	if err == nil {
		err = atomicfile.Write(f.out, text)
	}
	if err != nil {
		return err
	}
	tell(command, "saved %s", f.out)
	if *f.asJSON {
		return printJSON(command, trials)
	}
	var out table
	out.row("KNOB", "VALUE", "SPEED-UP", "RESULT")
	for _, trial := range trials {
		result := cmp.Or(trial.Error, "-")
		if trial.Chosen {
			result = "chosen"
		}
		out.row(trial.Knob, trial.Value, figure("%.2fx", trial.Speedup), result)
	}
	return out.print(command)
}
