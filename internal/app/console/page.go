package console

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"errors"
	"html/template"
	"net/http"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/report"
)

//go:embed templates static
var files embed.FS

// page is what the layout is given.
type page struct {
	Template, Title string
	// Tab is the one of a workspace's or the platform's tabs that the page belongs to.
	Tab string
	// Command does on the command line what the page does.
	Command string
	// Code is the status, if that is not 200.
	Code int
	Body any

	// The rest is filled in by show.
	User, Done  string
	Warnings    []string
	Workspace   logicalcluster.Path
	Crumbs      []crumb
	Tabs        []tab
	HasPlatform bool
}

type crumb struct{ Label, URL string }

type tab struct {
	Label, URL string
	Shown      bool
}

// done has the words for the parameter of that name, so that no link can put others on a page.
var done = map[string]string{
	"created": "Created.", "saved": "Saved.", "deleted": "The deletion has begun.", "bound": "The binding has been created.",
	"undeleted": "It is being brought back.", "signed-out": "You have signed out.", "ended": "Your session has ended.",
}

func (v *visit) show(p page) error {
	if v.client != nil {
		v.addNavigation(&p)
	}
	p.User, p.Done, p.Warnings = v.user, done[v.req.URL.Query().Get("done")], v.warnings
	var text bytes.Buffer
	if err := templates()[p.Template].ExecuteTemplate(&text, "layout.html", p); err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(cmp.Or(p.Code, http.StatusOK))
	_, _ = text.WriteTo(v.w) // it fails only if the browser has left
	return nil
}

func (v *visit) addNavigation(p *page) {
	questions := []question{mayGet(&p.HasPlatform, rootPath, report.Path+"/"+report.StatusName)}
	if v.path == "" {
		v.ask(questions...)
		return
	}
	var binds, listsBindings, exports, clusterAccess, access, enters bool
	v.ask(append(questions,
		may(&enters, v.path, "create", "selfsubjectaccessreviews.authorization.k8s.io", "", ""),
		may(&binds, v.path, "create", bindingsResource, "", ""), may(&listsBindings, v.path, "list", bindingsResource, "", ""),
		may(&exports, v.path, "list", exportsResource, "", ""),
		may(&clusterAccess, v.path, "list", clusterBindingsResource, "", ""), may(&access, v.path, "list", roleBindingsResource, "", ""),
	)...)
	p.Workspace, p.Crumbs = v.path, v.crumbs(v.path)
	p.Tabs = []tab{
		{"Overview", workspaceURL(v.path), true},
		{"Objects", workspaceURL(v.path, "kinds"), enters},
		{"APIs", workspaceURL(v.path, "catalog"), binds || listsBindings},
		{"Exports", workspaceURL(v.path, "exports"), exports},
		{"Access", workspaceURL(v.path, "access"), clusterAccess && access},
	}
}

// crumbs lead to the places of a workspace's ancestors in the tree, since the user may not be let into those.
func (v *visit) crumbs(path logicalcluster.Path) []crumb {
	all := []crumb{{v.nameOf(path), workspaceURL(path)}}
	for above, more := path.Parent(); more; above, more = above.Parent() {
		all = slices.Insert(all, 0, crumb{v.nameOf(above), withQuery(base+"/", "in", string(above))})
	}
	return all
}

// nameOf returns the last part of a path, or the whole of a home's.
func (v *visit) nameOf(path logicalcluster.Path) string {
	if _, hasParent := path.Parent(); hasParent {
		return workspaces.Name(path)
	}
	if start, _ := path.Split(); start == logicalcluster.HomeID(v.user) {
		return "user:" + v.user
	}
	return string(path)
}

var errorTitles = map[int32]string{
	http.StatusForbidden: "You may not do this", http.StatusNotFound: "Not found", http.StatusGone: "No longer valid",
	http.StatusTooManyRequests: "The server is busy", http.StatusServiceUnavailable: "Not available just now",
}

func (v *visit) showError(err error) {
	if errors.Is(err, errSignedOut) && !v.posted() {
		ended := ""
		if v.cookie(sessionCookie) != "" {
			ended = "ended"
		}
		http.Redirect(v.w, v.req, withQuery(base+"/sign-in", "then", v.req.URL.RequestURI(), "done", ended), http.StatusSeeOther)
		return
	}
	status := statusOf(err)
	if errors.Is(err, errSignedOut) {
		status.Code, status.Message = http.StatusUnauthorized,
			"Your session has ended, and nothing was changed. "+
				"Sign in again in another tab, and then reload this one to send the form again."
	}
	if v.client != nil && apierrors.IsUnauthorized(err) {
		status.Code, status.Message = http.StatusForbidden, "The credential with which you have signed in does not count here."
	}
	if v.ctx.Err() != nil {
		return
	}
	title := cmp.Or(errorTitles[status.Code], "That did not work")
	if err := v.show(page{Template: "error", Title: title, Code: int(status.Code), Body: status}); err != nil {
		klog.ErrorS(err, "Cannot make a page of the console")
		http.Error(v.w, status.Message, int(status.Code))
	}
}

// serveFile lets a browser keep the files for as long as they are the same.
func (v *visit) serveFile() error {
	v.w.Header().Set("Cache-Control", "no-cache")
	if v.req.URL.Query().Get("v") == filesVersion() {
		v.w.Header().Set("Cache-Control", "max-age=31536000, immutable")
	}
	http.ServeFileFS(v.w, v.req, files, "static/"+v.req.PathValue("file"))
	return nil
}

var filesVersion = sync.OnceValue(func() string {
	sum := sha256.New()
	entries, err := files.ReadDir("static")
	utilruntime.Must(err)
	for _, entry := range entries {
		content, err := files.ReadFile("static/" + entry.Name())
		utilruntime.Must(err)
		sum.Write(content)
	}
	return hex.EncodeToString(sum.Sum(nil)[:6])
})

// templates has one for each file in templates/pages, by its name. Each defines "main".
var templates = sync.OnceValue(func() map[string]*template.Template {
	shared := template.Must(template.New("").Funcs(functions).ParseFS(files, "templates/*.html"))
	entries, err := files.ReadDir("templates/pages")
	utilruntime.Must(err)
	all := map[string]*template.Template{}
	for _, entry := range entries {
		own := template.Must(shared.Clone())
		all[strings.TrimSuffix(entry.Name(), ".html")] = template.Must(own.ParseFS(files, "templates/pages/"+entry.Name()))
	}
	return all
})
