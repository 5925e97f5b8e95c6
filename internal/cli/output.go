package cli

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"
)

func printJSON(command *cobra.Command, value any) error {
	// A tensor's name may be any bytes.
	text, err := json.Marshal(value, json.Deterministic(true), jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true))
	if err == nil {
		_, err = command.OutOrStdout().Write(append(text, '\n'))
	}
	return err
}

// printable escapes what a terminal would act on, since names in files can hold anything.
func printable(text string) string {
	var safe strings.Builder
	for _, r := range strings.ToValidUTF8(text, "?") {
		if unicode.IsPrint(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}

// table aligns rows of cells. A row of one cell stands apart from the columns.
type table struct{ text strings.Builder }

func (t *table) row(cells ...any) {
	for i, cell := range cells {
		if i > 0 {
			t.text.WriteByte('\t')
		}
		t.text.WriteString(printable(fmt.Sprint(cell)))
	}
	t.text.WriteByte('\n')
}

func (t *table) line(format string, args ...any) { t.row(fmt.Sprintf(format, args...)) }

func (t *table) print(command *cobra.Command) error {
	aligned := tabwriter.NewWriter(command.OutOrStdout(), 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(aligned, t.text.String()); err != nil {
		return err
	}
	return aligned.Flush()
}

// figure formats a number, or a dash for one that is not known.
func figure(format string, value float64) string {
	if value == 0 {
		return "-"
	}
	return fmt.Sprintf(format, value)
}

// dimensions spells a GGUF shape with its slowest dimension first: experts x N x K.
func dimensions(shape []uint64) string {
	var parts []string
	for _, extent := range slices.Backward(shape) {
		parts = append(parts, strconv.FormatUint(extent, 10))
	}
	return strings.Join(parts, "x")
}

// progress is a bar on a terminal, and nothing elsewhere. A bar that cannot be drawn is no reason to stop.
type progress struct{ bar *progressbar.ProgressBar }

func newProgress(command *cobra.Command, steps int) progress {
	file, ok := command.ErrOrStderr().(*os.File)
	return progress{progressbar.NewOptions(steps,
		progressbar.OptionSetWriter(command.ErrOrStderr()), progressbar.OptionSetVisibility(ok && term.IsTerminal(int(file.Fd()))),
		progressbar.OptionSetDescription(command.Name()), progressbar.OptionShowCount(),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())}
}

func (p progress) step()  { _ = p.bar.Add(1) }
func (p progress) clear() { _ = p.bar.Clear() }
