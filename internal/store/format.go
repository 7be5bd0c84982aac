package store

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// FormatKey holds the store's Format.
var FormatKey = Meta.Key("format")

// unfinished stands in FormatKey until a restore has written every other key.
const unfinished = "restoring"

// ErrUnfinished refuses the part of a backup that a restore has written.
var ErrUnfinished = errors.New("the data is from a restore that has not finished: run coppice restore again")

// CheckFormat refuses a value of FormatKey whose data this release could misread.
func CheckFormat(stored []byte) error {
	switch version, err := strconv.Atoi(string(stored)); {
	case string(stored) == unfinished:
		return ErrUnfinished
	case err != nil || version < 1:
		return fmt.Errorf("the store's format version %.100q is damaged", stored)
	case version > Format:
		return fmt.Errorf("the data has storage format %d, but this Coppice reads up to %d: run a newer release", version, Format)
	}
	return nil
}

// Root returns what all keys in etcd start with, given Options.Prefix.
func Root(prefix string) string { return strings.TrimRight(cmp.Or(prefix, DefaultPrefix), "/") + "/" }
