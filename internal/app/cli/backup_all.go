package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/server"
	"github.com/coppice-dev/coppice/internal/base/fileutil"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
)

// saveShard writes the backup of the named shard. The empty name is that of the shard that the connection leads to.
type saveShard func(shard string, to io.Writer) (*server.Survey, error)

// backUpAll saves the root shard, and then the shards that its backup names. In that order, a child on another shard that is made
// in between is kept as an orphan by a restore, and none that the root's backup knows of is missing.
func backUpAll(command *cobra.Command, directory string, save saveShard) (saved []string, _ error) {
	entries, err := os.ReadDir(directory)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if len(entries) > 0 {
		return nil, fmt.Errorf("the directory %s is not empty, and the backups of two days must not mix: choose a new one", directory)
	}
	if err := os.MkdirAll(directory, 0o700); err != nil {
		return nil, err
	}
	saveAs := func(name string) (survey *server.Survey, _ error) {
		path := filepath.Join(directory, name+".backup")
		err := fileutil.StreamPrivate(path, func(to io.Writer) (err error) {
			if survey, err = save(name, to); err == nil && cmp.Or(survey.Shard, joinfile.Root.Name) != name {
				err = fmt.Errorf("the server has sent %s instead: it may be of an earlier release", describe(survey))
			}
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("the shard %q was not saved: %w", name, err)
		}
		client.Say(command.ErrOrStderr(), "Saved %s to %s.", describe(survey), path)
		saved = append(saved, name)
		return survey, nil
	}
	root, err := saveAs(joinfile.Root.Name)
	if err != nil {
		return nil, err
	}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(root.Members)) {
		if !logicalcluster.ValidName(name) {
			return nil, fmt.Errorf("the member list names the shard %q, which cannot be one", name)
		}
		_, err := saveAs(name) // one that is down must not cost the others their backups
		errs = append(errs, err)
	}
	return saved, errors.Join(errs...)
}
