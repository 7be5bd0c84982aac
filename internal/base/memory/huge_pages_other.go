//go:build !linux

package memory

// useHugePages does nothing, since only Linux takes such advice.
func useHugePages(int64) (undo func()) { return func() {} }
