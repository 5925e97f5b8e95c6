package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/model"
)

type planFlags struct {
	target   targetFlag
	settings settingFlags
	tokens   tokenFlag
	asJSON   *bool
}

func planCommand() *cobra.Command {
	var f planFlags
	command := &cobra.Command{
		Use:   "plan MODEL.gguf",
		Short: "Show a model's routes and memory on a target, from its header alone",
		Long: `Needs no device, and reads no weights. MODEL is the path or http(s) address of a file, or of any of its shards.
Without --target the routes and sizes are those that hold for any device.`,
		Example:           "  ggmlcap plan model.gguf --target metal-m4\n  ggmlcap plan model-00001-of-00009.gguf --target cuda-sm90 --tokens 1,2048 --json",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeModel,
		RunE:              f.run,
	}
	f.target.add(command)
	f.settings.add(command)
	f.tokens.add(command, "token counts to plan", 1, 8, 512)
	f.asJSON = addJSONFlag(command)
	return command
}

func (f *planFlags) run(command *cobra.Command, args []string) error {
	target, targetErr := f.target.load()
	settings, settingsErr := f.settings.settings()
	tokens, tokensErr := f.tokens.list()
	if err := cmp.Or(targetErr, settingsErr, tokensErr); err != nil {
		return err
	}
	header, err := ggml.ReadHeader(command.Context(), args[0])
	if err != nil {
		return err
	}
	plan, err := model.NewPlan(header, target, tokens, settings)
	if err != nil {
		return err
	}
	if *f.asJSON {
		return printJSON(command, plan)
	}
	var out table
	planRoles(&out, plan)
	out.row()
	planTotals(&out, plan)
	return out.print(command)
}

func planRoles(out *table, plan *model.Plan) {
	header := []any{"TENSOR", "COUNT", "TYPE", "SHAPE", "BYTES", "ENTRY POINT"}
	for _, tokens := range plan.Tokens {
		header = append(header, fmt.Sprintf("ROUTE AT %d", tokens))
	}
	out.row(header...)
	var remarks []string
	for _, role := range plan.Roles {
		var entrypoints []string
		routes := slices.Repeat([]any{"-"}, len(plan.Tokens))
		own := addRemarks(nil, role.Role, role.Note)
		for i, step := range role.Steps {
			entrypoints, routes[i] = append(entrypoints, string(step.Entrypoint)), cmp.Or(step.Route, "refused")
			if step.CPUFallback != "" {
				routes[i] = step.Route + " (CPU)"
			}
			own = addRemarks(own, role.Role, step.Refusal, step.CPUFallback)
		}
		remarks = append(remarks, own...)
		out.row(append([]any{
			role.Role, role.Tensors, role.Type, dimensions(role.Shape), humanize.IBytes(role.TensorBytes),
			cmp.Or(strings.Join(slices.Compact(entrypoints), ", "), "-"),
		}, routes...)...)
	}
	for _, remark := range remarks {
		out.row(remark)
	}
}

func planTotals(out *table, plan *model.Plan) {
	for _, total := range []struct {
		name  string
		bytes uint64
	}{
		{"weights", plan.WeightBytes}, {"  mapped", plan.MappedBytes}, {"  repacked", plan.RepackedBytes},
		{"  on the CPU", plan.FallbackBytes}, {"  read by no product", plan.OtherBytes}, {"scratch", plan.ScratchBytes},
		{"workspace", plan.WorkspaceBytes}, {"activations", plan.ActivationBytes}, {"read for a token", plan.ActiveBytesPerToken},
	} {
		if total.bytes > 0 {
			out.row(total.name, humanize.IBytes(total.bytes))
		}
	}
	out.row("dispatches a token", plan.DispatchesPerToken)
	if plan.Fit == nil {
		return
	}
	verdict := "no"
	if plan.Fits {
		verdict = "yes"
	}
	out.row("fits "+plan.Target, fmt.Sprintf("%s: %s of %s, before any KV cache", verdict, humanize.IBytes(plan.DeviceBytes), humanize.IBytes(plan.MemoryBytes)))
	if plan.TokensPerSecond > 0 {
		out.row("bandwidth ceiling", fmt.Sprintf("%.1f tokens/s", plan.TokensPerSecond))
	}
}
