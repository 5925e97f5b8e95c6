package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/ggmlcap/ggmlcap/internal/schemas"
)

func schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:       "schema [" + strings.Join(schemas.Names, "|") + "]",
		Short:     "Print one JSON Schema, or all of them by name",
		Example:   "  ggmlcap schema receipt > receipt.schema.json",
		Args:      cobra.MatchAll(cobra.MaximumNArgs(1), cobra.OnlyValidArgs),
		ValidArgs: schemas.Names,
		RunE: func(command *cobra.Command, args []string) error {
			all, err := schemas.All()
			if err != nil {
				return err
			}
			if len(args) == 0 {
				return printJSON(command, all)
			}
			return printJSON(command, all[args[0]])
		},
	}
}
