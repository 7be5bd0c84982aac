package move

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	migrationv1alpha1 "github.com/coppice-dev/coppice/apis/migration/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

type migration = migrationv1alpha1.LogicalClusterMigration

const (
	// Export is the root's export of migrations. Unlike its others it gets its identity as any export does.
	Export = "migration.kcp.io"
	// Plural is the name of their resource.
	Plural = "logicalclustermigrations"
	// finalizer holds a migration that is deleted until its move has been aborted, or has ended.
	finalizer = admissionchain.ClosedDomain + "/migration"
	// generationAnnotation has the generation of an order.
	generationAnnotation = admissionchain.ClosedDomain + "/generation"
)

// isMigration is false for a lookalike, whose objects the server leaves alone.
func (m *Mover) isMigration(r *kv.Reader, id logicalcluster.ID, resource object.Resource) (bool, error) {
	if resource.Group != migrationv1alpha1.SchemeGroupVersion.Group || resource.Name != Plural {
		return false, nil
	}
	export, err := m.deps.Exports.Export(r.WithoutPreconditions(), logicalcluster.Root, Export)
	return export != nil && !id.IsSystem() && resource == resourceOf(export.Status.IdentityHash), err
}

func resourceOf(identity string) object.Resource {
	return object.Bound(migrationv1alpha1.SchemeGroupVersion.Group, Plural, identity)
}

// Admit is the admission plugin that leaves migrations to the server's admins, and refuses one that cannot begin.
func (m *Mover) Admit(w *admissionchain.Write) error {
	if is, err := m.isMigration(w.Reader, w.Target.Cluster, w.Target.Resource); err != nil || !is {
		return err
	}
	if !workspace.IsServerAdmin(w.Attributes) {
		return admission.NewForbidden(w.Attributes, errors.New("only the server's admins can move workspaces"))
	}
	custom, ok := w.GetObject().(*unstructured.Unstructured)
	if !ok || w.GetOperation() != admission.Create {
		return nil
	}
	var wanted migration
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(custom.Object, &wanted); err != nil {
		return err
	}
	present, spec := m.deps.Peers.MemberList().Present(), field.NewPath("spec")
	if to := wanted.Spec.DestinationShard; to != m.deps.Peers.Self.Name && !slices.Contains(present, to) {
		return workspace.Invalid(w.Attributes, field.NotSupported(spec.Child("destinationShard"), to, present))
	}
	_, where, err := m.locate(w.Context(), logicalcluster.ID(wanted.Spec.LogicalCluster))
	if err == nil && where.Refusal != "" {
		return workspace.Invalid(w.Attributes, field.Invalid(spec.Child("logicalCluster"), wanted.Spec.LogicalCluster, where.Refusal))
	}
	return err
}

// Observe sees every write, and has a job follow each migration that is new or being deleted.
func (m *Mover) Observe(tx *kv.Tx, change object.Change) error {
	if is, err := m.isMigration(&tx.Reader, change.Cluster, change.Resource); err != nil || !is || change.New == nil {
		return err
	}
	meta, err := change.New.Meta()
	if err == nil && change.Origin.Client && (change.Old == nil || object.Terminating(meta)) {
		m.migrating.Add(tx, string(change.Cluster), change.Name)
	}
	return err
}

func (m *Mover) locate(ctx context.Context, id logicalcluster.ID) (shard string, where location, err error) {
	err = m.deps.Placement.Ask(ctx, id, func(asked string) (err error) {
		shard = asked
		where, err = callOrAnswer(ctx, m.deps.Peers, asked, locateMethod, id, m.answerLocate)
		return err
	})
	return shard, where, err
}

// migrate follows one migration.
func (m *Mover) migrate(job *jobs.Job) error {
	id, name := logicalcluster.ID(job.Args[0]), job.Args[1]
	export, err := m.deps.Exports.Export(job.Reader, logicalcluster.Root, Export)
	if err != nil || export == nil {
		return job.RetryIfShardDown(err)
	}
	store := object.NewTypedStore[migration](m.deps.Objects, resourceOf(export.Status.IdentityHash),
		object.JSONCodec{Kind: migrationv1alpha1.SchemeGroupVersion.WithKind("LogicalClusterMigration")})
	found, err := store.Get(job.Reader, id, "", name)
	if err != nil || found == nil || found.Status.Phase.Final() {
		return err
	}
	before := found.DeepCopy()
	pause, err := m.advance(job.Context(), found)
	if errors.Is(err, rpc.ErrRemoved) {
		show(found, record{Phase: migrationv1alpha1.PhaseFailed, Trouble: err.Error()})
	} else if _, down := errors.AsType[*kv.Outage](err); down {
		show(found, record{Phase: found.Status.Phase, Trouble: err.Error()})
		pause = jobs.PollEvery / 2
	} else if err != nil {
		return err
	}
	if !found.Status.Phase.Final() {
		job.RetryAfter(pause)
	}
	if equality.Semantic.DeepEqual(before, found) {
		return nil
	}
	return job.Update(func(tx *kv.Tx) error {
		return store.Edit(tx, id, "", name, func(now *migration) error {
			if now.UID != found.UID {
				return nil
			}
			now.Status = found.Status
			object.KeepAnnotations(found, now, generationAnnotation)
			if !now.Status.Phase.Final() {
				object.AddFinalizer(now, finalizer)
				return nil
			}
			object.RemoveFinalizer(now, finalizer)
			return job.Finish(tx)
		})
	})
}

// advance takes one step, and returns how long to wait for the next. The source hears of the move only once the status names it.
func (m *Mover) advance(ctx context.Context, found *migration) (pause time.Duration, _ error) {
	o := order{
		ID: logicalcluster.ID(found.Spec.LogicalCluster), Ticket: found.UID, To: found.Spec.DestinationShard,
		Abort: object.Terminating(found),
	}
	if found.Status.OriginShard == "" {
		if o.Abort {
			show(found, record{Phase: migrationv1alpha1.PhaseFailed, Trouble: abortedTrouble})
			return 0, nil
		}
		shard, where, err := m.locate(ctx, o.ID)
		if err != nil {
			return 0, err
		}
		found.Status.OriginShard = shard
		object.Annotate(found, generationAnnotation, strconv.FormatInt(where.Generation, 10))
		switch {
		case where.Refusal != "":
			show(found, record{Phase: migrationv1alpha1.PhaseFailed, Trouble: where.Refusal})
		case shard == o.To:
			show(found, record{Phase: migrationv1alpha1.PhaseCompleted})
		default:
			show(found, record{Phase: migrationv1alpha1.PhaseMigrating})
		}
		return 0, nil
	}
	var err error
	if o.Generation, err = strconv.ParseInt(found.Annotations[generationAnnotation], 10, 64); err != nil {
		show(found, record{Phase: migrationv1alpha1.PhaseFailed, Trouble: "its status has not been written by the server"})
		return 0, nil //nolint:nilerr // The status reports it.
	}
	state, err := callOrAnswer(ctx, m.deps.Peers, found.Status.OriginShard, orderMethod, o, m.answerOrder)
	if err != nil {
		return 0, err
	}
	// Most moves are over in a moment, and are not worth a write for each phase.
	age := time.Since(state.Began)
	if state.Phase.Final() || age > 250*time.Millisecond {
		show(found, state)
	}
	return min(max(age/4, 25*time.Millisecond), 500*time.Millisecond), nil
}

// show puts a move's state in the status.
func show(found *migration, state record) {
	status := &found.Status
	status.Phase, status.EntriesCopied = state.Phase, cmp.Or(state.Copied, status.EntriesCopied)
	passed := slices.Index([]migrationv1alpha1.Phase{
		migrationv1alpha1.PhasePreparing, migrationv1alpha1.PhaseMigrating, migrationv1alpha1.PhaseDestinationFinalize,
		migrationv1alpha1.PhaseOriginCleanup, migrationv1alpha1.PhaseCompleted,
	}, state.Phase)
	for condition, needs := range map[string]int{
		migrationv1alpha1.OriginReady: 1, migrationv1alpha1.DataCopied: 2, migrationv1alpha1.OriginCleaned: 4,
		migrationv1alpha1.Completed: 4,
	} {
		if passed >= needs {
			status.Conditions.MarkTrue(condition)
		}
	}
	switch {
	case state.Phase == migrationv1alpha1.PhaseFailed:
		status.Conditions.MarkFalse(migrationv1alpha1.Completed, "Failed", conditions.SeverityError, state.Trouble)
	case state.Trouble != "":
		status.Conditions.MarkFalse(migrationv1alpha1.Completed, "Retrying", conditions.SeverityWarning, state.Trouble)
	case !state.Phase.Final():
		status.Conditions.MarkFalse(migrationv1alpha1.Completed, string(state.Phase), conditions.SeverityInfo, "")
	}
	slices.SortFunc(status.Conditions, func(a, b conditions.Condition) int { return cmp.Compare(a.Type, b.Type) })
}
