//go:build linux

package main

import (
	"bytes"
	"context"
	"net"
	"time"
)

// relayBacklog is how many reads may be on their way at once.
const relayBacklog = 1024

// startRelay returns a loopback address that leads to target, with every byte late by delay in each direction. It ends with ctx.
func startRelay(ctx context.Context, target string, delay time.Duration) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", target)
			if err != nil {
				near.Close()
				continue
			}
			context.AfterFunc(ctx, func() { near.Close() })
			go carry(far, near, delay)
			go carry(near, far, delay)
		}
	}()
	return listener.Addr().String(), nil
}

// carry adds latency and takes no bandwidth: it goes on reading while earlier bytes wait.
func carry(to, from net.Conn, delay time.Duration) {
	type piece struct {
		data []byte
		due  time.Time
	}
	pieces := make(chan piece, relayBacklog)
	go func() {
		defer close(pieces)
		for buffer := make([]byte, 64<<10); ; {
			n, err := from.Read(buffer)
			if pieces <- (piece{bytes.Clone(buffer[:n]), time.Now().Add(delay)}); err != nil {
				return
			}
		}
	}()
	for p := range pieces {
		time.Sleep(time.Until(p.due))
		if _, err := to.Write(p.data); err != nil {
			from.Close()
		}
	}
	to.Close()
}
