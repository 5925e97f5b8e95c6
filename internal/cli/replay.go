package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/ggmlcap/ggmlcap/internal/atomicfile"
	"github.com/ggmlcap/ggmlcap/receipts"
)

type replayFlags struct {
	device         deviceFlags
	options        receipts.Options
	junit, summary string
	asJSON         *bool
}

func replayCommand() *cobra.Command {
	var f replayFlags
	command := &cobra.Command{
		Use:   "replay PATH...",
		Short: "Replay receipts, given as files or folders",
		Long: `Asks of each receipt: does today's planner give the same route, bytes and launches for its target? Does the op run
here, send the planned launches and give the same numbers: bit for bit on the same device and software, and within
the numeric contract elsewhere? A difference exits 1; a receipt that cannot be replayed exits 2.`,
		Example: "  ggmlcap replay receipts/ --plan-only\n  ggmlcap replay receipts/ --data models/ --max-slowdown 1.2 --junit replay.xml",
		Args:    cobra.MinimumNArgs(1),
		RunE:    f.run,
	}
	f.device.add(command)
	flags := command.Flags()
	flags.BoolVar(&f.options.PlanOnly, "plan-only", false, "ask only the planner, and need no device or inputs")
	flags.StringVar(&f.options.DataDir, "data", "", "find input files under this `DIR` (default: here, or beside the receipt)")
	flags.Float64Var(&f.options.MaxSlowdown, "max-slowdown", 0, "fail an op that takes over `FACTOR` times its recorded time on the same device model")
	flags.BoolVar(&f.options.Update, "update", false, "rewrite the receipts; with --plan-only, refresh their plans and mark the rest stale")
	flags.StringVar(&f.junit, "junit", "", "write JUnit XML to this `FILE`")
	flags.StringVar(&f.summary, "summary", "", "add a Markdown summary to this `FILE`, such as $GITHUB_STEP_SUMMARY")
	f.asJSON = addJSONFlag(command)
	command.MarkFlagsMutuallyExclusive("plan-only", "max-slowdown")
	return command
}

func (f *replayFlags) run(command *cobra.Command, args []string) (err error) {
	if command.Flags().Changed("max-slowdown") && !(f.options.MaxSlowdown >= 1) {
		return errors.New("--max-slowdown is a factor of at least 1: for 20% slower, give 1.2")
	}
	if f.options.Device, err = f.device.config(); err != nil {
		return err
	}
	replayer, err := receipts.NewReplayer(f.options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, replayer.Close()) }()
	if device := replayer.Device(); device != nil {
		tell(command, "%s", device.Choice())
	}
	var paths []string
	var outcomes []receipts.Outcome
	for _, arg := range args {
		if found, err := receipts.Find(arg); err != nil {
			outcomes = append(outcomes, receipts.Outcome{Path: arg, Status: receipts.Failed, Cause: err.Error(), Err: err})
		} else {
			paths = append(paths, found...)
		}
	}
	replayer.Prepare(paths)
	bar := newProgress(command, len(paths))
	for _, path := range paths {
		outcome := replayer.Replay(command.Context(), path)
		if bar.step(); command.Context().Err() != nil {
			return errors.Join(command.Context().Err(), f.print(command, outcomes))
		}
		outcomes = append(outcomes, outcome)
	}
	bar.clear()
	return cmp.Or(errors.Join(f.print(command, outcomes), f.writeReports(outcomes)), replayError(outcomes))
}

func replayError(outcomes []receipts.Outcome) (gravest error) {
	for _, outcome := range outcomes {
		err := fmt.Errorf("%s: %w", outcome.Path, outcome.Err)
		if outcome.Status == receipts.Differs {
			err = summarized{receipts.Tally(outcomes), errDifference}
		}
		if outcome.Status != receipts.Passed && outcome.Status != receipts.Updated && exitStatus(err) > exitStatus(gravest) {
			gravest = err
		}
	}
	return gravest
}

func (f *replayFlags) print(command *cobra.Command, outcomes []receipts.Outcome) error {
	if *f.asJSON {
		return printJSON(command, outcomes)
	}
	var out table
	for _, outcome := range outcomes {
		out.line("%-8s %s", outcome.Status, outcome.Path)
		for _, line := range outcome.Details() {
			out.line("         %s", line)
		}
	}
	out.row(receipts.Tally(outcomes))
	return out.print(command)
}

func (f *replayFlags) writeReports(outcomes []receipts.Outcome) error {
	if f.junit != "" {
		text, err := receipts.JUnit(outcomes)
		if err == nil {
			err = atomicfile.Write(f.junit, text)
		}
		if err != nil {
			return err
		}
	}
	if f.summary == "" {
		return nil
	}
	file, err := os.OpenFile(f.summary, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	_, err = file.WriteString(receipts.Markdown(outcomes))
	return errors.Join(err, file.Close())
}
