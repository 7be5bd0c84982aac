package kubeconfig

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v3"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const currentContextKey = "current-context"

// edit sets a top-level field, or else the entry of its name in a top-level list.
type edit struct {
	key   string
	value *yaml.Node
	// remove deletes that entry instead.
	remove bool
}

// patch puts the clusters, the users, the contexts and the current context of changes into the text of a kubeconfig.
func patch(text []byte, changes *clientcmdapi.Config) ([]byte, error) {
	encoded, err := clientcmd.Write(*changes)
	if err != nil {
		return nil, err
	}
	document, err := parse(encoded)
	if err != nil {
		return nil, err
	}
	var edits []edit
	for _, key := range []string{"clusters", "contexts", "users"} {
		if list := valueOf(document.Content[0], key); list != nil {
			for _, entry := range list.Content {
				edits = append(edits, edit{key: key, value: entry})
			}
		}
	}
	if changes.CurrentContext != "" {
		edits = append(edits, edit{key: currentContextKey, value: valueOf(document.Content[0], currentContextKey)})
	}
	patched := text
	for _, e := range edits {
		if patched, err = e.apply(patched); err != nil {
			return nil, err
		}
	}
	return patched, verify(text, patched, changes)
}

// verify demands that a client sees the changes and no others, which anchors and merge keys can defeat.
func verify(text, patched []byte, changes *clientcmdapi.Config) error {
	want, err := clientcmd.Load(text)
	if err != nil {
		return err
	}
	maps.Copy(want.Clusters, changes.Clusters)
	maps.Copy(want.Contexts, changes.Contexts)
	maps.Copy(want.AuthInfos, changes.AuthInfos)
	want.CurrentContext = cmp.Or(changes.CurrentContext, want.CurrentContext)
	return verifyContent(patched, want)
}

func verifyContent(patched []byte, want *clientcmdapi.Config) error {
	got, err := clientcmd.Load(patched)
	if err != nil {
		return err
	}
	wanted, wantErr := clientcmd.Write(*want)
	gotten, err := clientcmd.Write(*got)
	if err = errors.Join(wantErr, err); err == nil && !bytes.Equal(wanted, gotten) {
		return errors.New("its YAML anchors would spread the change to other entries")
	}
	return err
}

// apply touches only the lines of its own field, if the file is laid out so that this
// gives the right content. Otherwise the file is formatted anew, with its order and comments.
func (e edit) apply(text []byte) ([]byte, error) {
	document, err := parse(text)
	if err != nil {
		return nil, err
	}
	spliced, err := e.splice(text, document.Content[0])
	if err != nil {
		return nil, err
	}
	e.set(document.Content[0])
	if json.Valid(text) {
		return renderJSON(document)
	}
	var got, want any
	if yaml.Unmarshal(spliced, &got) == nil && document.Decode(&want) == nil && reflect.DeepEqual(got, want) {
		return spliced, nil
	}
	return render(document)
}

func (e edit) set(root *yaml.Node) {
	old := valueOf(root, e.key)
	if old == nil {
		old = &yaml.Node{}
		root.Content = append(root.Content, scalar(e.key), old)
	}
	switch i := e.indexIn(old); {
	case e.key == currentContextKey:
		old.Kind, old.Tag, old.Value = yaml.ScalarNode, "!!str", e.value.Value
	case e.remove:
		if i >= 0 {
			old.Content = slices.Delete(old.Content, i, i+1)
		}
		if len(old.Content) == 0 { // which is what a list without lines reads as
			*old = yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
		}
	case i >= 0:
		old.Content[i] = e.value
	default:
		old.Kind, old.Tag, old.Value, old.Content = yaml.SequenceNode, "", "", append(old.Content, e.value)
	}
}

func (e edit) indexIn(list *yaml.Node) int {
	return slices.IndexFunc(list.Content, func(entry *yaml.Node) bool {
		name := valueOf(entry, "name")
		return name != nil && e.value.Kind == yaml.MappingNode && name.Value == valueOf(e.value, "name").Value
	})
}

func parse(text []byte) (*yaml.Node, error) {
	document := &yaml.Node{}
	if err := yaml.Unmarshal(text, document); err != nil {
		return nil, err
	}
	if len(document.Content) == 0 { // kubectl also starts from an empty file
		return &yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{{Kind: yaml.MappingNode}}}, nil
	}
	if document.Content[0].Kind != yaml.MappingNode {
		return nil, errors.New("its first document is not a kubeconfig")
	}
	return document, nil
}

func scalar(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

func keyIndex(mapping *yaml.Node, key string) int {
	for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return i
		}
	}
	return -1
}

func valueOf(mapping *yaml.Node, key string) *yaml.Node {
	if i := keyIndex(mapping, key); i >= 0 {
		return mapping.Content[i+1]
	}
	return nil
}

// render lays YAML out as kubectl does.
func render(node *yaml.Node) ([]byte, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err := errors.Join(encoder.Encode(node), encoder.Close())
	return text.Bytes(), err
}

func renderJSON(document *yaml.Node) ([]byte, error) {
	var content any
	if err := document.Decode(&content); err != nil {
		return nil, err
	}
	text, err := json.MarshalIndent(content, "", "    ")
	return append(text, '\n'), err
}
