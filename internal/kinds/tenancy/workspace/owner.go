package workspace

import (
	"encoding/json"
	"errors"

	"k8s.io/apiserver/pkg/authentication/user"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// UserInfo returns a user in the form in which a LogicalCluster stores its creator.
func UserInfo(who user.Info) *core.UserInfo {
	return &core.UserInfo{Username: who.GetName(), UID: who.GetUID(), Groups: who.GetGroups(), Extra: who.GetExtra()}
}

// AsUser is the inverse of UserInfo.
func AsUser(owner *core.UserInfo) user.Info {
	return &user.DefaultInfo{Name: owner.Username, UID: owner.UID, Groups: owner.Groups, Extra: owner.Extra}
}

// EncodeOwner returns the value of the OwnerAnnotation.
func EncodeOwner(owner *core.UserInfo) string {
	encoded, _ := json.Marshal(owner) //nolint:errchkjson // It holds only text.
	return string(encoded)
}

// DecodeOwner returns nil for a workspace that has no owner.
func DecodeOwner(annotations map[string]string) (*core.UserInfo, error) {
	text, has := annotations[OwnerAnnotation]
	if !has {
		return nil, nil
	}
	owner := &core.UserInfo{}
	if err := json.Unmarshal([]byte(text), owner); err != nil {
		return nil, err
	}
	if owner.Username == "" {
		return nil, errors.New("it has no username")
	}
	return owner, nil
}

// shortenOwner drops all but the name once initializers no longer act as the owner. spec.createdBy keeps the rest.
func shortenOwner(lc *core.LogicalCluster) error {
	owner, err := DecodeOwner(lc.Annotations)
	if owner != nil && lc.Status.Phase != core.PhaseInitializing {
		object.Annotate(lc, OwnerAnnotation, EncodeOwner(&core.UserInfo{Username: owner.Username}))
	}
	return err
}
