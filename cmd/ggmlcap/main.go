// Command ggmlcap plans, runs, checks and times the quantized matrix products of GGUF models.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ggmlcap/ggmlcap/internal/cli"
)

func main() {
	// The first signal lets a command print what it has and finish the file that it is writing. A later one ends it
	// at once, but not one right behind the first: timeout(1) signals both the process and its group.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, stop) })
	os.Exit(cli.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
