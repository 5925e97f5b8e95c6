// Package cli is the command line: flags in, tables or JSON out.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/internal/job"
)

// The exit statuses.
const (
	exitDone        = 0
	exitDifference  = 1
	exitBadInput    = 2
	exitDevice      = 3
	exitInterrupted = 130
)

// errDifference ends a command that ran to its end and has shown what differs.
var errDifference = errors.New("found a difference")

// Run runs one command line, and returns its exit status.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:   "ggmlcap",
		Short: "Plan, run, check and time the quantized matrix products of GGUF models on Metal, CUDA and the CPU",
		Long: `ggmlcap plans, runs, checks and times the quantized matrix products of GGUF models on Metal, CUDA and the CPU.

Exit status: 0 done, 1 a check or replay found a difference, 2 bad input or usage, 3 device failure.`,
		Example:       "  ggmlcap check model.gguf\n  ggmlcap plan model.gguf --target metal-m4",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = build.Main.Version
	}
	root.AddCommand(benchCommand(), checkCommand(), devicesCommand(), planCommand(), queryCommand(), replayCommand(),
		runCommand(), schemaCommand(), tuneCommand())
	root.SetArgs(append([]string{}, args...)) // nil would mean os.Args
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	if err != nil {
		tell(root, "ggmlcap: %s", printable(strings.Join(strings.Fields(err.Error()), " ")))
	}
	return exitStatus(err)
}

func exitStatus(err error) int {
	is := func(kinds ...error) bool {
		for _, kind := range kinds {
			if errors.Is(err, kind) {
				return true
			}
		}
		return false
	}
	switch {
	case err == nil:
		return exitDone
	case is(context.Canceled):
		return exitInterrupted
	case is(ggmlcap.ErrUnavailable, ggmlcap.ErrOutOfMemory, ggmlcap.ErrCompile, ggmlcap.ErrDevice):
		return exitDevice
	case is(errDifference, job.ErrWrong):
		return exitDifference
	default:
		return exitBadInput
	}
}

// tell writes a line for the user to standard error.
func tell(command *cobra.Command, format string, args ...any) {
	command.PrintErrln(fmt.Sprintf(format, args...))
}

// summarized stands for errors that have been shown already, and keeps the exit status of their cause.
type summarized struct {
	summary string
	cause   error
}

func (s summarized) Error() string { return s.summary }
func (s summarized) Unwrap() error { return s.cause }
