package cli

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/routing"
)

type foundDevice struct {
	Backend routing.Backend `json:"backend"`
	Device  *ggmlcap.Info   `json:"device,omitzero"`
	Target  *routing.Target `json:"target,omitzero"`
	// Unavailable says why the backend did not open.
	Unavailable string `json:"unavailable,omitzero"`
}

func devicesCommand() *cobra.Command {
	var device deviceFlags
	command := &cobra.Command{
		Use:     "devices",
		Short:   "List what each backend found, and which features passed their probes",
		Example: "  ggmlcap devices\n  ggmlcap devices --backend cuda --json",
		Args:    cobra.NoArgs,
	}
	device.add(command)
	asJSON := addJSONFlag(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		config, err := device.config()
		if err != nil {
			return err
		}
		wanted := config.Backend
		var found []foundDevice
		var failure error
		for _, config.Backend = range backends {
			if wanted == ggmlcap.Auto || wanted == config.Backend {
				var entry foundDevice
				entry, failure = probe(config)
				found = append(found, entry)
			}
		}
		// The last backend is the named one, or the CPU, which must always open.
		if *asJSON {
			return errors.Join(printJSON(command, found), failure)
		}
		return errors.Join(deviceTable(found).print(command), failure)
	}
	return command
}

func probe(config ggmlcap.Config) (foundDevice, error) {
	device, err := ggmlcap.Open(config)
	if err != nil {
		return foundDevice{Backend: config.Backend, Unavailable: err.Error()}, err
	}
	return foundDevice{Backend: config.Backend, Device: new(device.Info()), Target: new(device.Target())}, device.Close()
}

func deviceTable(found []foundDevice) *table {
	var out table
	for _, entry := range found {
		if entry.Device == nil {
			out.line("%s", entry.Unavailable)
			continue
		}
		limits := entry.Target.Limits
		out.line("%s: %s", entry.Backend, entry.Device.Name)
		out.row("  driver", entry.Device.Driver)
		out.row("  compiler", entry.Device.Compiler)
		out.row("  cores", entry.Target.Cores)
		out.row("  features", entry.Target.Features)
		out.row("  memory", fmt.Sprintf("%s, in buffers of up to %s", humanize.IBytes(limits.MemoryBytes), humanize.IBytes(limits.BufferBytes)))
	}
	return &out
}
