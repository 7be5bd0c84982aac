package accessapi

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// The pages in which keys are read grow from the first size to the last.
const firstPage, lastPage = 128, 8192

// source yields, in order, the paths that one range of keys nominates.
type source struct {
	keys kv.Prefix
	// wants, if set, judges an entry by its value.
	wants func(*kv.Entry) bool
	// paths have been read, and next is where reading goes on. It is empty at the end.
	paths []string
	next  kv.Key
	page  int64
}

// candidates merges sources. It leaves out the paths that do not start with prefix or do not contain search.
type candidates struct {
	reader         *kv.Reader
	prefix, search string
	sources        []*source
}

func (c *candidates) add(keys kv.Prefix, wants func(*kv.Entry) bool) {
	c.sources = append(c.sources, &source{keys: keys, wants: wants, next: kv.Key(keys), page: firstPage})
}

// addPaths nominates some without a key.
func (c *candidates) addPaths(paths []string) {
	paths = slices.DeleteFunc(paths, func(path string) bool {
		return !strings.HasPrefix(path, c.prefix) || !strings.Contains(path, c.search)
	})
	slices.Sort(paths)
	c.sources = append(c.sources, &source{paths: paths})
}

// addSubject nominates the workspaces in which a binding has one of the subject's names or groups.
func (c *candidates) addSubject(subject userinfo.Subject) error {
	var ranges []kv.Prefix
	short := map[[shortHashBytes]byte]bool{}
	for kind, names := range map[string][]string{rbacv1.UserKind: subject.Names, rbacv1.GroupKind: subject.Groups} {
		for _, name := range names {
			hash := hashOf(kind, name)
			ranges, short[[shortHashBytes]byte(hash[:])] = append(ranges, Index.In(hash.segment())), true
		}
	}
	// Most of a person's groups are bound nowhere, and one call finds that out for all.
	ranges, err := c.reader.Occupied(ranges, 0)
	for _, keys := range ranges {
		c.add(keys, nil)
	}
	c.add(Index.In(crowded), func(entry *kv.Entry) bool {
		if entry.Err() != nil || len(entry.Value) == 0 || len(entry.Value)%shortHashBytes != 0 {
			return true
		}
		for hash := range slices.Chunk(entry.Value, shortHashBytes) {
			if short[[shortHashBytes]byte(hash)] {
				return true
			}
		}
		return false
	})
	return err
}

// first returns the least path that is not before from, or "" if there is none. From must never go back.
func (c *candidates) first(from string) (least string, _ error) {
	from = max(from, c.prefix)
	for _, s := range c.sources {
		skipped, _ := slices.BinarySearch(s.paths, from)
		for s.paths = s.paths[skipped:]; len(s.paths) == 0 && s.next != ""; {
			if err := c.read(s, from); err != nil {
				return "", err
			}
		}
		if len(s.paths) > 0 && (least == "" || s.paths[0] < least) {
			least = s.paths[0]
		}
	}
	return least, nil
}

func (c *candidates) read(s *source, from string) error {
	if start := kv.Key(s.keys) + kv.Key(from); start > s.next {
		s.next, s.page = start, firstPage // a jump over a branch, of which more may follow
	}
	read := c.reader.PageKeys
	if s.wants != nil {
		read = c.reader.Page
	}
	page, err := read(s.keys, kv.PageOptions{From: s.next, Limit: s.page})
	if err != nil {
		return err
	}
	s.next, s.page = page.Next(), min(4*s.page, lastPage)
	for i := range page.Entries {
		path, _, _ := strings.Cut(string(page.Entries[i].Key[len(s.keys):]), ",")
		if !strings.HasPrefix(path, c.prefix) {
			s.next = ""
			break
		}
		if strings.Contains(path, c.search) && (s.wants == nil || s.wants(&page.Entries[i])) {
			s.paths = append(s.paths, path)
		}
	}
	return c.reader.Context().Err()
}
