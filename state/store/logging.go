package store

import (
	"fmt"
	"os"
	"slices"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

func newLogger(level zap.AtomicLevel) (*zap.Logger, error) {
	logging := zap.NewProductionConfig()
	logging.Level, logging.DisableStacktrace = level, true
	return logging.Build(zap.WithPanicHook(lastWords{}), zap.WithFatalHook(lastWords{}), zap.WrapCore(func(core zapcore.Core) zapcore.Core { return withoutRoutine{core} }))
}

// lastWords takes the place of the stack trace with which etcd ends the process, from any goroutine.
type lastWords struct{}

func (lastWords) OnWrite(entry *zapcore.CheckedEntry, _ []zapcore.Field) {
	fmt.Fprintf(os.Stderr, "borgmaster: etcd cannot go on: %s. Unless the disk is full, its data is damaged: "+
		"empty the master's folder and join the others again, or if there are none restore a backup.\n", entry.Message)
	os.Exit(1)
}

// withoutRoutine drops the errors that etcd logs about what it tries again by itself.
type withoutRoutine struct{ zapcore.Core }

func (core withoutRoutine) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if slices.Contains([]string{"failed to update storage version", "rejecting promote learner: learner is not ready", "Validation on configuration change failed"}, entry.Message) {
		return checked
	}
	return core.Core.Check(entry, checked)
}
