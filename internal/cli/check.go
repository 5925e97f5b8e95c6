package cli

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/job"
	"github.com/ggmlcap/ggmlcap/internal/model"
	"github.com/ggmlcap/ggmlcap/internal/reference"
	"github.com/ggmlcap/ggmlcap/receipts"
	"github.com/ggmlcap/ggmlcap/routing"
)

type checkFlags struct {
	device   deviceFlags
	settings settingFlags
	tokens   tokenFlag

	only, receipts     string
	full, each, asJSON bool
}

func checkCommand() *cobra.Command {
	var f checkFlags
	command := &cobra.Command{
		Use:   "check MODEL.gguf",
		Short: "Run each weight tensor of a model by its planned routes, and compare with the reference",
		Long: `Runs each dense, expert and embedding tensor on Gaussian inputs. An op passes if it sends the planned launches,
writes every output, and is within the numeric contract on a sample of them. Layers that differ only in their
values share a row, which shows their worst error and their median time.`,
		Example:           "  ggmlcap check model.gguf\n  ggmlcap check model.gguf --backend cpu --tokens 1,64 --receipts receipts/",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeModel,
		RunE:              f.run,
	}
	f.device.addWithTarget(command)
	f.settings.add(command)
	f.tokens.add(command, "token counts to run", 1, 8, 512)
	flags := command.Flags()
	flags.StringVar(&f.only, "only", "", "check only tensors whose name matches this `REGEXP`")
	flags.StringVar(&f.receipts, "receipts", "", "write a receipt for each op that passes into this `DIR`")
	flags.BoolVar(&f.full, "full", false, "compare every output, not a sample")
	flags.BoolVar(&f.each, "each", false, "print a row for each tensor")
	flags.BoolVar(&f.asJSON, "json", false, "print JSON")
	return command
}

type checkReport struct {
	Model   string          `json:"model"`
	Backend routing.Backend `json:"backend"`
	Device  ggmlcap.Info    `json:"device"`
	Passed  bool            `json:"passed"`
	Ops     []model.Checked `json:"ops"`
}

func (f *checkFlags) run(command *cobra.Command, args []string) (err error) {
	checker := model.Checker{Path: args[0], Sample: job.DefaultSample}
	if f.full {
		checker.Sample = reference.Sample{}
	}
	if checker.Settings, err = f.settings.settings(); err != nil {
		return err
	}
	if checker.Tokens, err = f.tokens.list(); err != nil {
		return err
	}
	uses, err := f.uses(checker.Path)
	if err != nil {
		return err
	}
	return f.device.use(command, func(device *ggmlcap.Device) (err error) {
		bar := newProgress(command, len(uses)*len(checker.Tokens))
		recorder, err := receipts.NewRecorder(device)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, recorder.Close()) }()
		checker.Device = device
		checker.Done = func(op *model.Checked, request capability.Request, sources map[string]job.Source) error {
			if bar.step(); f.receipts == "" || !op.Passed {
				return nil
			}
			err := saveReceipt(command, recorder, request, sources, filepath.Join(f.receipts, receiptName(op)))
			if errors.Is(err, receipts.ErrNoReceipt) {
				tell(command, "%q at %d tokens: %v", op.Tensor, op.Tokens, err)
				return nil
			}
			return err
		}
		report := checkReport{Model: checker.Path, Backend: device.Target().Backend, Device: device.Info()}
		report.Ops, err = checker.Check(command.Context(), uses)
		bar.clear()
		failed := len(slices.DeleteFunc(slices.Clone(report.Ops), func(op model.Checked) bool { return op.Passed }))
		if err == nil && failed > 0 {
			err = summarized{fmt.Sprintf("%d of %d ops failed", failed, len(report.Ops)), errDifference}
		}
		report.Passed = err == nil
		if f.asJSON {
			return errors.Join(err, printJSON(command, &report))
		}
		return errors.Join(err, f.table(&report).print(command))
	})
}

var unsafeInFileName = regexp.MustCompile(`^\.|[^a-z0-9_.-]`)

// receiptName keeps any two ops apart, even where file names ignore letter case.
func receiptName(op *model.Checked) string {
	name := unsafeInFileName.ReplaceAllString(strings.ToLower(op.Tensor), "_")
	if name = name[:min(len(name), 128)]; name != op.Tensor || name == "" {
		name = fmt.Sprintf("%s+%.4x", name, sha256.Sum256([]byte(op.Tensor)))
	}
	return fmt.Sprintf("%s-%s-%d.json", name, op.Kind, op.Tokens)
}

func (f *checkFlags) uses(path string) ([]model.Use, error) {
	pattern, err := regexp.Compile(f.only)
	if err != nil {
		return nil, fmt.Errorf("--only: %w", err)
	}
	file, err := ggml.Open(path)
	if err != nil {
		return nil, err
	}
	uses := slices.DeleteFunc(model.Uses(file.Header), func(use model.Use) bool {
		return use.Kind == model.Other || !pattern.MatchString(use.Tensor.Name)
	})
	if len(uses) == 0 {
		err = fmt.Errorf("%s: there is no weight matrix to check", path)
	}
	return uses, errors.Join(err, file.Close())
}

// fold groups the ops that share a row.
func (f *checkFlags) fold(ops []model.Checked) (rows [][]model.Checked) {
	positions := map[string]int{}
	for _, op := range ops {
		if f.each {
			op.Role = op.Tensor
		}
		key := fmt.Sprint(op.Role, op.Kind, op.Type, op.Shape, op.Step, op.Passed)
		if _, ok := positions[key]; !ok {
			positions[key], rows = len(rows), append(rows, nil)
		}
		rows[positions[key]] = append(rows[positions[key]], op)
	}
	return rows
}

func (f *checkFlags) table(report *checkReport) *table {
	var out table
	var remarks []string
	out.row("TENSOR", "COUNT", "TYPE", "SHAPE", "BYTES", "TOKENS", "ROUTE", "REL L2", "OF BOUND", "US", "RESULT")
	for _, row := range f.fold(report.Ops) {
		slices.SortStableFunc(row, func(a, b model.Checked) int { return cmp.Compare(a.Microseconds, b.Microseconds) })
		op, result := row[len(row)/2], "ok"
		var relativeL2, share float64
		for _, op := range row {
			relativeL2, share = max(relativeL2, *cmp.Or(op.RelativeL2, new(math.NaN()))), max(share, *cmp.Or(op.ShareOfBound, new(math.NaN())))
			if !op.Passed {
				result, remarks = "FAILED", append(remarks, fmt.Sprintf("%s at %d tokens: %s", op.Tensor, op.Tokens, op.Failure))
			}
		}
		if op.Passed && op.CPUFallback != "" {
			result = "ok, on the CPU"
		}
		remarks = addRemarks(remarks, op.Role, op.Note, op.CPUFallback)
		out.row(op.Role, len(row), op.Type, dimensions(op.Shape), humanize.IBytes(op.Bytes), op.Tokens, cmp.Or(op.Route, "refused"),
			fmt.Sprintf("%.1e", relativeL2), fmt.Sprintf("%.0f%%", 100*share), figure("%.1f", op.Microseconds), result)
	}
	for _, remark := range remarks {
		out.row(remark)
	}
	if report.Passed {
		out.line("all %d ops passed on %s (%s)", len(report.Ops), report.Backend, report.Device.Name)
	}
	return &out
}

// addRemarks adds what there is to say of a role, unless it has been said.
func addRemarks(remarks []string, role string, texts ...string) []string {
	for _, text := range texts {
		if remark := role + ": " + text; text != "" && !slices.Contains(remarks, remark) {
			remarks = append(remarks, remark)
		}
	}
	return remarks
}
