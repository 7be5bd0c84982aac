package v1alpha1

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
)

// The sizes of a page.
const (
	DefaultLimit = 100
	MaxLimit     = 1000
)

// WorkspaceQuery is the query of WorkspacesPath. The zero value asks for the first page of the caller's workspaces.
type WorkspaceQuery struct {
	// Prefix is text that the paths start with, and Search text that they contain.
	Prefix string `json:"prefix,omitempty"`
	Search string `json:"search,omitempty"`
	// Shallow folds each path that has a colon after the prefix into a branch. With the prefix "root:" that gives root's children.
	Shallow bool `json:"shallow,omitempty"`
	// Limit counts items and branches together. More than MaxLimit counts as that.
	Limit    int    `json:"limit,omitempty"`
	Continue string `json:"continue,omitempty"`
	// User and Groups ask about someone else, which only the server's administrators may.
	User   string   `json:"user,omitempty"`
	Groups []string `json:"groups,omitempty"`
}

// Values returns the query's parameters.
func (q WorkspaceQuery) Values() url.Values {
	values := url.Values{}
	for name, text := range map[string]string{"prefix": q.Prefix, "search": q.Search, "continue": q.Continue, "user": q.User} {
		if text != "" {
			values.Set(name, text)
		}
	}
	if q.Shallow {
		values.Set("shallow", "true")
	}
	if q.Limit != 0 {
		values.Set("limit", strconv.Itoa(q.Limit))
	}
	for _, group := range q.Groups {
		values.Add("group", group)
	}
	return values
}

// ParseWorkspaceQuery is the inverse of Values.
func ParseWorkspaceQuery(values url.Values) (q WorkspaceQuery, err error) {
	q = WorkspaceQuery{
		Prefix: values.Get("prefix"), Search: values.Get("search"), Continue: values.Get("continue"),
		User: values.Get("user"), Groups: values["group"],
	}
	if values.Has("user") && q.User == "" {
		return q, errors.New("user must not be empty")
	}
	if text := values.Get("shallow"); text != "" {
		if q.Shallow, err = strconv.ParseBool(text); err != nil {
			return q, fmt.Errorf("shallow must be true or false, not %.40q", text)
		}
	}
	if text := values.Get("limit"); text != "" {
		if q.Limit, err = strconv.Atoi(text); err != nil || q.Limit < 0 {
			return q, fmt.Errorf("limit must be a positive number, not %.40q", text)
		}
	}
	return q, nil
}
