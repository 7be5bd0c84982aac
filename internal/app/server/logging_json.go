package server

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
)

// asJSON returns the logger of structured entries, and has the writer turn klog's other lines into the same JSON.
func asJSON(w *tameWriter) klog.Logger {
	encoder := slog.NewJSONHandler(w.to, &slog.HandlerOptions{
		AddSource: true, Level: slog.Level(math.MinInt), ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
			switch value := attr.Value.Any().(type) {
			case *slog.Source:
				if value.File == "" {
					return slog.Attr{}
				}
				return slog.String("caller", fmt.Sprint(filepath.Base(value.File), ":", value.Line))
			case slog.Level:
				return slog.String(attr.Key, max(value, slog.LevelInfo).String()) // those of -v are below
			case error:
				return slog.String(attr.Key, value.Error())
			}
			return attr
		},
	})
	w.to = plainLines{encoder}
	return logr.FromSlogHandler(tameHandler{encoder, w})
}

// plainLines takes klog's lines, one in each write.
type plainLines struct{ slog.Handler }

func (p plainLines) Write(line []byte) (int, error) {
	header, message, _ := strings.Cut(string(line), "] ")
	level := map[byte]slog.Level{'W': slog.LevelWarn, 'E': slog.LevelError, 'F': slog.LevelError}[line[0]]
	record := slog.NewRecord(time.Now(), level, strings.TrimSpace(message), 0)
	record.AddAttrs(slog.String("caller", header[strings.LastIndexByte(header, ' ')+1:]))
	return len(line), p.Handle(context.Background(), record)
}

// tameHandler does for structured errors what tameWriter does for lines.
type tameHandler struct {
	slog.Handler
	sites *tameWriter
}

func (h tameHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return tameHandler{h.Handler.WithAttrs(attrs), h.sites}
}
func (h tameHandler) WithGroup(name string) slog.Handler {
	return tameHandler{h.Handler.WithGroup(name), h.sites}
}

func (h tameHandler) Handle(ctx context.Context, record slog.Record) error {
	if record.Level < slog.LevelWarn {
		return h.Handler.Handle(ctx, record)
	}
	dropped, allowed := h.sites.admit(fmt.Sprint(record.PC))
	if !allowed {
		return nil
	}
	message, quotes := shorten(record.Message)
	tamed := slog.NewRecord(record.Time, record.Level, message, record.PC)
	for attr := range record.Attrs {
		if quotes {
			break
		}
		if attr.Value.Kind() == slog.KindString || attr.Value.Kind() == slog.KindAny {
			var text string
			text, quotes = shorten(attr.Value.String())
			attr = slog.String(attr.Key, text)
		}
		tamed.AddAttrs(attr)
	}
	if dropped > 0 {
		tamed.AddAttrs(slog.Int("earlierLinesLeftOut", dropped))
	}
	return h.Handler.Handle(ctx, tamed)
}
