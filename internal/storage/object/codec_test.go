package object

import (
	"encoding/json"
	"reflect"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/randfill"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	topology "github.com/coppice-dev/coppice/apis/topology/v1alpha1"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
)

func TestTypedJSONDecodesAsInKubernetes(t *testing.T) {
	const raw = `{"a":[1,2.5,null,"<"]}`
	filler := randfill.NewWithSeed(1).NilChance(0.3).NumElements(0, 2).MaxDepth(12).Funcs(
		func(f *metav1.FieldsV1, _ randfill.Continue) { f.SetRawString(raw) },
		func(e *runtime.RawExtension, _ randfill.Continue) { e.Raw = []byte(raw) },
		func(j *apiextensionsv1.JSON, _ randfill.Continue) { j.Raw = []byte(raw) },
		func(q *resource.Quantity, c randfill.Continue) {
			*q = *resource.NewQuantity(c.Int63(), resource.BinarySI)
		},
	)
	for _, sample := range []runtime.Object{
		&crdtypes.CustomResourceDefinition{}, &tenancy.Workspace{}, &tenancy.WorkspaceType{}, &core.Shard{}, &core.LogicalCluster{},
		&apisv1alpha1.APIExportEndpointSlice{}, &apisv1alpha1.APIResourceSchema{}, &apisv1alpha1.APIConversion{},
		&apis.APIExport{}, &apis.APIBinding{}, &topology.Partition{}, &topology.PartitionSet{},
	} {
		for range 50 {
			filled, got, want := sample.DeepCopyObject(), sample.DeepCopyObject(), sample.DeepCopyObject()
			filler.Fill(filled)
			data, err := json.Marshal(filled)
			if err == nil {
				err = utiljson.Unmarshal(data, want)
			}
			if err == nil {
				err = unmarshalTyped(data, got)
			}
			if err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("%T reads differently (%v) from %s", sample, err, data)
			}
		}
	}
}
