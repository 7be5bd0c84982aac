package console

import (
	"cmp"
	"mime"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/coppice-dev/coppice/internal/app/cli/access"
	"github.com/coppice-dev/coppice/internal/app/cli/grants"
	"github.com/coppice-dev/coppice/internal/app/cli/kubeconfig"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
)

// issueKubeconfig never hands out the session's own credential. It offers a new service account, and coppice login.
func (v *visit) issueKubeconfig() error {
	var body struct {
		Role, Namespace, Life string
		Roles, Lives          []string
		MayIssue              bool
		Login                 string
		problems
	}
	body.Role, body.Namespace, body.Life = cmp.Or(v.param("role"), "view"), v.param("namespace"), cmp.Or(v.param("life"), "8h")
	body.Roles, body.Lives = []string{"view", "edit", "admin", grants.AdminRole}, []string{"1h", "8h", "24h"}
	if err := v.client.Request(http.MethodGet, v.path, "api").Do(v.ctx).Error(); err != nil {
		return err // they may not enter
	}
	var failure error
	if v.posted() {
		if failure = v.sendKubeconfig(body.Role, body.Namespace, body.Life); failure == nil {
			return nil
		}
	}
	if body.MayIssue = v.mayIssue(); !body.MayIssue && failure != nil {
		return failure
	}
	if at, err := v.issuer(v.ctx); v.got("the issuer", err) && at != nil {
		body.Login = command("coppice", "login", v.client.URL(v.path))
	}
	p := page{Template: "kubeconfig", Title: "Kubeconfig", Tab: "Overview"}
	if body.MayIssue {
		p.Command = command("coppice", "kubeconfig", target(v.path),
			flag("cluster-role", body.Role), flag("namespace", body.Namespace), flag("expires", body.Life))
	}
	body.problems, p.Code = problemsOf(failure)
	p.Body = body
	return v.show(p)
}

func (v *visit) mayIssue() bool {
	var binds, makesAccounts, makesTokens bool
	v.ask(may(&binds, v.path, "create", clusterBindingsResource, "", ""),
		may(&makesAccounts, v.path, "create", "serviceaccounts", metav1.NamespaceDefault, ""),
		may(&makesTokens, v.path, "create", "serviceaccounts/token", metav1.NamespaceDefault, ""))
	return binds && makesAccounts && makesTokens
}

func (v *visit) sendKubeconfig(role, namespace, life string) (err error) {
	request := access.Request{ClusterRole: role, Namespace: namespace}
	if request.Life, err = time.ParseDuration(life); err != nil {
		return refusal(http.StatusBadRequest, "%.50q is not a duration.", life)
	}
	grant, err := request.Issue(v.ctx, v.client, v.path)
	if err != nil {
		return err
	}
	config, err := kubeconfig.ForOther(v.client, v.path, grant.Name, grant.Token, namespace)
	if err != nil {
		return err
	}
	config.Clusters[string(v.path)].CertificateAuthorityData = v.rootCA()
	text, err := clientcmd.Write(*config)
	if err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", "application/yaml")
	v.w.Header().Set("Content-Disposition",
		mime.FormatMediaType("attachment", map[string]string{"filename": workspaces.Name(v.path) + ".kubeconfig"}))
	_, _ = v.w.Write(text) // it fails only if the browser has left
	return nil
}
