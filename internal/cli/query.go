package cli

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

type queryFlags struct {
	target   targetFlag
	settings settingFlags

	typeName, entrypoint, workload string
	invocation                     capability.Invocation
	bias, expertScale              bool
}

func queryCommand() *cobra.Command {
	var f queryFlags
	command := &cobra.Command{
		Use:   "query [FILE]",
		Short: "Ask the oracle whether requests run, by which route and in how many bytes",
		Long: `Reads JSON requests from FILE or standard input, and writes one answer a line. Flags can spell a request instead.
A refusal is an answer, and exits 0.`,
		Example: "  ggmlcap query --type Q4_K -m 1 -n 4096 -k 4096 --target metal-m4\n  ggmlcap query requests.jsonl",
		Args:    cobra.MaximumNArgs(1),
		RunE:    f.run,
	}
	f.target.add(command)
	f.settings.add(command)
	flags, shape := command.Flags(), &f.invocation
	flags.StringVar(&f.typeName, "type", "", "weight type, such as Q4_K")
	flags.StringVar(&f.entrypoint, "entrypoint", string(capability.DenseAuto), "entry point")
	flags.StringVar(&f.workload, "workload", "", "decode_single, continuous_width, prompt or embedding (default: by the tokens)")
	flags.Uint32VarP(&shape.M, "tokens", "m", 1, "tokens")
	flags.Uint32VarP(&shape.N, "rows", "n", 0, "rows of one weight matrix")
	flags.Uint32VarP(&shape.K, "cols", "k", 0, "columns of one weight matrix")
	flags.Uint32Var(&shape.Batch, "batch", 0, "matrices of a batched entry point")
	flags.Uint32Var(&shape.HeadDim, "head-dim", 0, "head size of dense_perm021_bf16")
	flags.Uint32Var(&shape.Experts, "experts", 0, "experts of an expert entry point")
	flags.Uint32Var(&shape.TopK, "top-k", 0, "experts for each token")
	flags.BoolVar(&shape.Slotted, "slotted", false, "the input of expert_pooled has a row for each slot")
	flags.BoolVar(&f.bias, "bias", false, "add a bias")
	flags.BoolVar(&f.expertScale, "expert-scale", false, "scale each expert's sums")
	addJSONFlag(command)
	flags.Lookup("json").Hidden = true // answers are always JSON
	return command
}

func (f *queryFlags) run(command *cobra.Command, args []string) error {
	target, err := f.target.load()
	if err != nil {
		return err
	}
	spelling := ""
	command.Flags().Visit(func(flag *pflag.Flag) {
		if flag.Name != "target" && flag.Name != "json" {
			spelling = flag.Name
		}
	})
	switch {
	case spelling != "" && (len(args) > 0 || f.typeName == ""):
		return fmt.Errorf("--%s is part of a request spelled by flags, which needs --type, -n and -k, and no file", spelling)
	case spelling != "":
		request, err := f.request(command)
		if err != nil {
			return err
		}
		return capability.Query(bytes.NewReader(request), command.OutOrStdout(), target)
	case len(args) == 0 || args[0] == "-":
		return answerUntil(command.Context(), command.InOrStdin(), command.OutOrStdout(), target)
	}
	file, err := os.Open(args[0])
	if err != nil {
		return err
	}
	if err := errors.Join(answerUntil(command.Context(), file, command.OutOrStdout(), target), file.Close()); err != nil {
		return fmt.Errorf("%s: %w", args[0], err)
	}
	return nil
}

// answerUntil lets an interrupt end a query that is waiting for input.
func answerUntil(ctx context.Context, requests io.Reader, answers io.Writer, target *routing.Target) error {
	done := make(chan error, 1)
	go func() { done <- capability.Query(requests, answers, target) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// request returns the JSON that the flags spell.
func (f *queryFlags) request(command *cobra.Command) ([]byte, error) {
	weightType, err := ggml.ParseType(f.typeName)
	if err != nil {
		return nil, err
	}
	settings, err := f.settings.settings()
	if err != nil {
		return nil, err
	}
	invocation := f.invocation
	invocation.Entrypoint = capability.Entrypoint(f.entrypoint)
	if !invocation.Entrypoint.ReadsWeights() {
		return nil, fmt.Errorf("flags cannot spell the tensors of %s: send it as JSON, which docs/norms-and-gemm.md describes", f.entrypoint)
	}
	invocation.ExpertStrideBytes = ggml.Stack{Type: weightType, Rows: invocation.N, Cols: invocation.K}.MatrixBytes()
	invocation.IDsInRange, invocation.IDsDistinct = true, true
	request := settings.Apply(capability.NewRequest(invocation, weightType))
	request.Options.Bias, request.Options.ExpertScale = f.bias, f.expertScale
	if f.workload != "" {
		request.Workload = capability.Workload(f.workload)
	}
	if err := checkShapeFlags(command, f.entrypoint); err != nil {
		return nil, err
	}
	text, err := json.Marshal(&request)
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok {
		return nil, semantic.Err
	}
	// The answer echoes the type as it was spelled.
	return bytes.Replace(text, fmt.Appendf(nil, "%q", weightType), fmt.Appendf(nil, "%q", f.typeName), 1), err
}

// checkShapeFlags wants the flags that the entry point reads, and no others.
func checkShapeFlags(command *cobra.Command, entrypoint string) error {
	for _, rule := range [][2]string{
		{"rows", ""}, {"cols", ""}, {"batch", "dense_batched"}, {"head-dim", "dense_perm021"}, {"experts", "expert"}, {"top-k", "expert"},
	} {
		switch given, reads := command.Flags().Changed(rule[0]), strings.HasPrefix(entrypoint, rule[1]); {
		case reads && !given:
			return fmt.Errorf("%s needs --%s", entrypoint, rule[0])
		case given && !reads:
			return fmt.Errorf("%s has no use for --%s: choose another --entrypoint", entrypoint, rule[0])
		}
	}
	if command.Flags().Changed("slotted") && entrypoint != string(capability.ExpertPooled) {
		return fmt.Errorf("only %s takes --slotted", capability.ExpertPooled)
	}
	return nil
}
