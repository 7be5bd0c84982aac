package memory

import (
	"reflect"
	"runtime"
	"syscall"
)

// useHugePages has the next bytes that the heap grows by lie in huge pages, which most systems give only on request.
// A search in a large tree otherwise spends much of its time on the translation of addresses.
//
// Go has no setting for that. So this allocates the room without touching it, advises the kernel, and frees it again.
// undo leaves the pages that are there. Without it the kernel would fill up again what the runtime gives back.
func useHugePages(bytes int64) (undo func()) {
	// The runtime clears all of an allocation if any of it has been in use, so there are many.
	const size = 32 << 20
	parts, addresses := make([][]byte, bytes/size), make([]uintptr, bytes/size)
	for i := range parts {
		parts[i] = make([]byte, size)
		addresses[i] = reflect.ValueOf(parts[i]).Pointer()
	}
	advise := func(advice uintptr) {
		for _, address := range addresses {
			_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, address, size, advice) // a kernel that refuses is only slower
		}
	}
	advise(syscall.MADV_HUGEPAGE)
	clear(parts)
	runtime.GC()
	return func() { advise(syscall.MADV_NOHUGEPAGE) }
}
