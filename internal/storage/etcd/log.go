package etcd

import (
	"os"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// newLogger writes etcd's messages of at least that level to standard error.
func newLogger(level zap.AtomicLevel) *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	return zap.New(quietCore{zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), level)}).Named("etcd")
}

// quietCore drops one complaint. A new member makes it when it starts faster
// than its first backend commit, and succeeds on its next try, seconds later.
type quietCore struct{ zapcore.Core }

func (c quietCore) With(fields []zapcore.Field) zapcore.Core { return quietCore{c.Core.With(fields)} }

func (c quietCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if entry.Message == "failed to update storage version" {
		return checked
	}
	return c.Core.Check(entry, checked)
}
