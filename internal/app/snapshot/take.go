package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	snapshotv1alpha1 "github.com/coppice-dev/coppice/apis/snapshot/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// Client starts requests for URLs inside workspaces.
type Client interface {
	Request(method string, path logicalcluster.Path, below ...string) *rest.Request
}

// Progress hears, from any goroutine and often, how many objects are done and about how many there are. It may be nil.
type Progress func(done, total int64)

func (p Progress) tell(done, total int64) {
	if p != nil {
		p(done, total)
	}
}

// Take says what to save.
type Take struct {
	Path logicalcluster.Path
	// Recursive adds all below it, each workspace at a revision of its own.
	Recursive bool
	Progress  Progress
}

type taking struct {
	Take
	*writer
	// pending are the ids of the children that are still to be read, with their paths for errors.
	pending     [][2]logicalcluster.Path
	done, total int64
}

// FromServer writes a file. What it has written before an error is of no use.
func (t Take) FromServer(ctx context.Context, c Client, to io.Writer) (*Index, error) {
	run := &taking{Take: t, writer: newWriter(to), pending: [][2]logicalcluster.Path{{t.Path, t.Path}}}
	for ; len(run.pending) > 0; run.pending = run.pending[1:] {
		stream, err := c.Request(http.MethodGet, run.pending[0][0], snapshotv1alpha1.Path).Stream(ctx)
		if err == nil {
			err = cmp.Or(run.read(stream), stream.Close())
		}
		if err != nil {
			return nil, fmt.Errorf("cannot save %s: %w", run.pending[0][1], err)
		}
	}
	return &run.Index, run.close()
}

func (t *taking) read(stream io.Reader) error {
	var (
		saved    *Saved
		resource metav1.GroupResource
	)
	lines, before := scanLines(stream), t.done
	for lines.Scan() {
		text, isMark := bytes.CutPrefix(lines.Bytes(), []byte{snapshotv1alpha1.MarkPrefix})
		var mark snapshotv1alpha1.Mark
		if isMark {
			if err := json.Unmarshal(text, &mark); err != nil {
				return cmp.Or(lines.Err(), err)
			}
		}
		switch {
		case mark.Header != nil:
			saved, t.total = &Saved{Header: *mark.Header}, t.total+mark.Header.Objects
			t.Workspaces = append(t.Workspaces, saved)
		case mark.Failure != nil:
			return &apierrors.StatusError{ErrStatus: *mark.Failure}
		case saved == nil:
			return errors.New("the answer is no snapshot")
		case mark.Resource != nil:
			resource = *mark.Resource
		case mark.End != nil && *mark.End == t.done-before:
			_, err := io.Copy(io.Discard, stream) // or a proxy would take the request for aborted
			return err
		case !isMark:
			if err := t.keep(saved, resource, text); err != nil {
				return err
			}
		}
	}
	return fmt.Errorf("the answer has broken off: %w", cmp.Or(lines.Err(), io.ErrUnexpectedEOF))
}

func (t *taking) keep(saved *Saved, resource metav1.GroupResource, text []byte) error {
	t.done++
	t.Progress.tell(t.done, t.total)
	if resource == workspaces {
		var child tenancy.Workspace
		switch err := json.Unmarshal(text, &child); {
		case err != nil || child.DeletionTimestamp != nil:
			return err
		case !t.Recursive:
			t.LeftOut++
			return nil
		case hasContent(&child) && child.Status.Phase == core.PhaseUnavailable:
			return fmt.Errorf("its child %s is unavailable: %s", child.Name,
				client.WhyNotReady(child.Status.Conditions, string(child.Status.Phase)))
		case hasContent(&child):
			t.pending = append(t.pending,
				[2]logicalcluster.Path{logicalcluster.Path(child.Spec.Cluster), logicalcluster.Path(saved.Path).Join(child.Name)})
		}
	}
	return t.add(saved, resource, text)
}

// hasContent is false for a Workspace that has not been scheduled, or is a mount.
func hasContent(child *tenancy.Workspace) bool {
	return child.Spec.Cluster != "" && child.Status.Phase != core.PhaseScheduling
}
