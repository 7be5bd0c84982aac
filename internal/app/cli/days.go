package cli

import (
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// acceptDays lets every duration flag, of a command and of those below it, take days too.
func acceptDays(command *cobra.Command) {
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Value.Type() == "duration" {
			flag.Value = withDays{flag.Value}
		}
	})
	for _, below := range command.Commands() {
		acceptDays(below)
	}
}

type withDays struct{ pflag.Value }

func (w withDays) Set(text string) error {
	duration, err := parseDuration(text)
	if err != nil {
		return errors.New("write it as in 90s, 10m, 8h or 30d, and stay below 290 years")
	}
	return w.Value.Set(duration.String())
}

var leadingDays = regexp.MustCompile(`^([0-9]+(?:\.[0-9]+)?)d([0-9].*)?$`)

// parseDuration reads what Go does, after any days of 24 hours.
func parseDuration(text string) (time.Duration, error) {
	parts := leadingDays.FindStringSubmatch(text)
	if parts == nil {
		return time.ParseDuration(text)
	}
	// Go adds up repeated units, and notices an overflow.
	return time.ParseDuration(strings.Repeat(parts[1]+"h", 24) + parts[2])
}
