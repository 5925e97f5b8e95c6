// Command ggmlcap plans, runs, checks and times the quantized matrix products of GGUF models.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/ggmlcap/ggmlcap/internal/cli"
)

func main() {
	// The first signal lets a command finish the file that it is writing; a second one ends it at once.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	os.Exit(cli.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
