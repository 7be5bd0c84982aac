package logicalcluster

import (
	"crypto/rand"
	"sync"
)

// Ids that are made one after another share a few random characters, and so their keys lie together. etcd
// rebuilds its index in the order of writing, which takes several times as long if each key goes somewhere else.
const runLength, idsInRun = 3, 128

var run struct {
	sync.Mutex
	shared string
	left   int
}

// NewID returns a fresh id. Its first three characters hint at the shard, so
// that a request can be routed without asking every shard; the rest are random.
func NewID(shard string) ID {
	run.Lock()
	defer run.Unlock()
	if run.left == 0 {
		run.shared, run.left = randomText(runLength), idsInRun
	}
	run.left--
	return ID(HintOf(shard) + run.shared + randomText(idLength-hintLength-runLength))
}

func randomText(length int) string {
	text, random := make([]byte, 0, length), make([]byte, 1)
	for len(text) < length {
		_, _ = rand.Read(random) // never fails
		if int(random[0]) < 7*len(base36) {
			text = append(text, base36[int(random[0])%len(base36)])
		}
	}
	return string(text)
}
