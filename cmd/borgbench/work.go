//go:build linux

package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/spf13/cobra"
)

// work hashes a page so many times. It is a count and not a time, so that a slower processor shows.
func work(hashes int) [sha256.Size]byte {
	var page [4096]byte
	var sum [sha256.Size]byte
	for range hashes {
		sum = sha256.Sum256(page[:])
		copy(page[:], sum[:])
	}
	return sum
}

// hashesIn returns how much work takes that long when nothing is in its way.
func hashesIn(duration time.Duration) int {
	const trials, hashes = 200, 50
	best := time.Duration(math.MaxInt64)
	for range trials {
		start := time.Now()
		work(hashes)
		best = min(best, time.Since(start))
	}
	return max(1, int(hashes*duration/best))
}

// workloadCommands are the programs that colocate runs. Each says "ready" and works until it is signalled.
func workloadCommands() []*cobra.Command {
	return []*cobra.Command{
		{Use: "serve PORT HASHES", Hidden: true, Args: cobra.ExactArgs(2), RunE: func(command *cobra.Command, args []string) error {
			hashes, err := strconv.Atoi(args[1])
			if err != nil {
				return err
			}
			return serveWork(command.Context(), args[0], hashes)
		}},
		{Use: "hog", Hidden: true, Args: cobra.NoArgs, Run: func(command *cobra.Command, _ []string) {
			fmt.Println("ready")
			for command.Context().Err() == nil {
				work(100)
			}
		}},
	}
}

func serveWork(ctx context.Context, port string, hashes int) error {
	listener, err := net.Listen("tcp", "127.0.0.1:"+port)
	if err != nil {
		return err
	}
	fmt.Println("ready")
	context.AfterFunc(ctx, func() { listener.Close() })
	err = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, "%x\n", work(hashes)) }))
	if ctx.Err() != nil {
		return nil //nolint:nilerr // The error is the closed listener's.
	}
	return err
}
