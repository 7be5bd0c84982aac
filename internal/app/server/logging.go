package server

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc/grpclog"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
)

// gRPC warns of each attempt to reconnect to etcd, and our own errors already
// name the cause. This must run after the libraries have set their logger.
func init() { grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, os.Stderr)) }

// Logging is the flag --logging-format.
type Logging struct{ json bool }

// AddFlags registers it.
func (l *Logging) AddFlags(flags *pflag.FlagSet) {
	flags.Func("logging-format", "`format` of the log: text or json (default text)", func(format string) error {
		if l.json = format == "json"; !l.json && format != "text" {
			return errors.New("use text or json")
		}
		return nil
	})
}

// Install keeps tenants from filling the process's log, and their objects out of
// it: the libraries log many of a client's mistakes as errors. Call it before anything logs.
func (l *Logging) Install() {
	out := &tameWriter{to: os.Stderr, sites: map[string]*logSite{}}
	// klog has applied -v by the time that a line gets here.
	logger := textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(out), textlogger.Verbosity(math.MaxInt32)))
	if l.json {
		logger = asJSON(out)
	}
	klog.SetLoggerWithOptions(logger, klog.WriteKlogBuffer(func(line []byte) { _, _ = out.Write(line) }))
}

const (
	// Each place in the code may log linesPerWindow errors or warnings.
	linesPerWindow = 10
	logWindow      = 10 * time.Second
	maxLineBytes   = 16 << 10
)

// quotesObject are the words after which the field manager's errors go on to quote a value, which may be a Secret's.
var quotesObject = []string{"failed to update managedFields", "failed to create typed", "to smd typed"}

// tameWriter takes one entry in each write.
type tameWriter struct {
	to io.Writer

	mu    sync.Mutex
	sites map[string]*logSite
}

type logSite struct {
	since            time.Time
	written, dropped int
}

func (w *tameWriter) Write(entry []byte) (int, error) {
	header, _, _ := bytes.Cut(entry, []byte("] "))
	if len(header) == 0 || (header[0] != 'E' && header[0] != 'W') {
		return w.to.Write(entry)
	}
	dropped, allowed := w.admit(string(header[bytes.LastIndexByte(header, ' ')+1:]))
	if !allowed {
		return len(entry), nil
	}
	line, _ := shorten(string(bytes.TrimSuffix(entry, []byte("\n"))))
	if dropped > 0 {
		line += fmt.Sprintf(" (%d earlier lines from here were left out)", dropped)
	}
	_, err := io.WriteString(w.to, line+"\n")
	return len(entry), err
}

// shorten also reports whether it has cut off what may be an object.
func shorten(text string) (_ string, quotes bool) {
	text = text[:min(len(text), maxLineBytes)]
	for _, words := range quotesObject {
		if before, _, found := strings.Cut(text, words); found {
			text, quotes = before+words+" (the rest may quote the object, and is left out)", true
		}
	}
	return text, quotes
}

// admit counts a line from a file and line number.
func (w *tameWriter) admit(place string) (dropped int, allowed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	site := w.sites[place]
	if site == nil {
		site = &logSite{}
		w.sites[place] = site
	}
	if time.Since(site.since) > logWindow {
		dropped, *site = site.dropped, logSite{since: time.Now()}
	}
	site.written++
	if site.written > linesPerWindow {
		site.dropped++
	}
	return dropped, site.written <= linesPerWindow
}
