// Package faults tests what clients are told while servers are killed, paused, cut off and compacted.
package faults

import (
	"flag"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/coppice-dev/coppice/internal/app/cli"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

var (
	seed      = flag.Uint64("seed", 1, "the seed of all random choices; 0 takes a new one")
	kills     = flag.Int("kills", 12, "how often to kill a server, in the two histories together")
	games     = flag.Int("games", 2, "how many seeds the model of tenancy plays")
	savedFile = flag.String("history", "", "the `file` that TestSavedHistory checks")
)

func TestMain(m *testing.M) {
	kit.ActAsCoppice(cli.Main)
	flag.Parse()
	if *seed == 0 {
		*seed = uint64(rand.Uint32())
	}
	os.Exit(m.Run())
}

// dice makes random choices for one goroutine.
type dice struct{ *rand.Rand }

func newDice(seed uint64, stream int) dice { return dice{rand.New(rand.NewPCG(seed, uint64(stream)))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }
