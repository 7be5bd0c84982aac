package kv

// dictionaryText has the text that compressed values share. It is part of the storage format: with one byte changed, none of them
// could be read. It need not follow the kinds, since text that it lacks only takes more room.
const dictionaryText = "" +
	// An APIBinding.
	`{"kind":"APIBinding","apiVersion":"apis.kcp.io/v1alpha2","metadata":{"name":"tenancy.kcp.io-","uid":"","generation":1,"creationT` +
	`imestamp":"202Z","labels":{"internal.apis.kcp.io/export":"bmCdly9xXiUpEHe3ypvDwvXMTfoVZUE92mqAQf"},"annotations":{"internal.apis` +
	`.kcp.io/identity":"","kcp.io/path":"root:"},"finalizers":["apis.kcp.io/apibinding-finalizer"]},"spec":{"reference":{"export":{"p` +
	`ath":"root","name":"tenancy.kcp.io"}}},"status":{"phase":"Bound","apiExportClusterName":"root","boundResources":[{"group":"tenan` +
	`cy.kcp.io","resource":"workspaces","schema":{"name":"v.workspaces.tenancy.kcp.io","UID":"","identityHash":""},"storageVersions":` +
	`["v1alpha1"]},{"group":"tenancy.kcp.io","resource":"workspacetypes","schema":{"name":"v.workspacetypes.tenancy.kcp.io","UID":"",` +
	`"identityHash":""},"storageVersions":["v1alpha1"]}],"conditions":[{"type":"APIExportValid","status":"True","lastTransitionTime":` +
	`"202"},{"type":"BindingUpToDate","status":"True","lastTransitionTime":"202"},{"type":"InitialBindingCompleted","status":"True","` +
	`lastTransitionTime":"202"},{"type":"Ready","status":"True","lastTransitionTime":"202"},{"type":"PermissionClaimsValid","status":` +
	`"True","lastTransitionTime":"202"},{"type":"PermissionClaimsApplied","status":"True","lastTransitionTime":"202"}]}}{"kind":"APIB` +
	`inding","apiVersion":"apis.kcp.io/v1alpha2","metadata":{"name":"topology.kcp.io-","uid":"","generation":1,"creationTimestamp":"2` +
	`02Z","labels":{"internal.apis.kcp.io/export":"7QHLqjz8KlhjPddt8MECYq0OLDUNvLAO5v9x4x"},"annotations":{"internal.apis.kcp.io/iden` +
	`tity":"","kcp.io/path":"root:"},"finalizers":["apis.kcp.io/apibinding-finalizer"]},"spec":{"reference":{"export":{"path":"root",` +
	`"name":"topology.kcp.io"}}},"status":{"phase":"Bound","apiExportClusterName":"root","boundResources":[{"group":"topology.kcp.io"` +
	`,"resource":"partitions","schema":{"name":"v.partitions.topology.kcp.io","UID":"","identityHash":""},"storageVersions":["v1alpha` +
	`1"]},{"group":"topology.kcp.io","resource":"partitionsets","schema":{"name":"v.partitionsets.topology.kcp.io","UID":"","identity` +
	`Hash":""},"storageVersions":["v1alpha1"]}],"conditions":["],"managedFields":[{"manager":"kubectl-client-side-apply","operation":` +
	`"Update","apiVersion":"apis.kcp.io/v1alpha2","time":"202Z","fieldsType":"FieldsV1","fieldsV1":{"f:spec":{".":{},"f:reference":{"` +
	`.":{},"f:export":{".":{},"f:name":{},"f:path":{}}}}}}]},"spec":{"reference":{"export":{"path":"root:` +
	// A Workspace.
	`{"kind":"Workspace","apiVersion":"tenancy.kcp.io/v1alpha1","metadata":{"name":"Z","labels":{"tenancy.kcp.io/phase":"Initializing` +
	`"},"annotations":{"core.kcp.io/shard":"root","experimental.tenancy.kcp.io/owner":"{\"username\":\"kcp-admin\"}","internal.tenanc` +
	`y.kcp.io/cluster":"","internal.tenancy.kcp.io/shard":"1pfxsevk","internal.tenancy.kcp.io/type-ids":"root:universal"},"finalizers` +
	`":["core.kcp.io/logicalcluster"],"managedFields":[{"manager":"Go-http-client","operation":"Update","apiVersion":"tenancy.kcp.io/` +
	`v1alpha1","time":"202Z","fieldsType":"FieldsV1","fieldsV1":{"f:spec":{".":{},"f:type":{".":{},"f:name":{},"f:path":{}}}}}]},"spe` +
	`c":{"type":{"name":"universal","path":"root"},"cluster":"","URL":"https://127.0.0.1:6443/clusters/root:"},"status":{"phase":"Rea` +
	`dy","conditions":[{"type":"WorkspaceScheduled","status":"True","lastTransitionTime":"202"},{"type":"WorkspaceInitialized","statu` +
	`s":"True","lastTransitionTime":"202"},{"type":"APIBindingsInitialized","status":"True","lastTransitionTime":"202"}]}}` +
	// A LogicalCluster.
	`{"kind":"LogicalCluster","apiVersion":"core.kcp.io/v1alpha1","metadata":{"name":"cluster","uid":"Z","labels":{"initializer.inter` +
	`nal.kcp.io/d1d6459a03641b6fd7560fc2849f6c66fa9":"d1d6459a03641b6fd7560fc2849f6c66fa971a0afeded6ba2d2743f2","initializer.internal` +
	`.kcp.io/dd58c810629ccc3e49c7d8225b9bcfaa42a":"dd58c810629ccc3e49c7d8225b9bcfaa42a4a2ecbb7e4a9be76614e3","tenancy.kcp.io/phase":"` +
	`Ready"},"annotations":{"core.kcp.io/shard":"root","experimental.tenancy.kcp.io/owner":"{\"username\":\"kcp-admin\",\"groups\":[\` +
	`"system:kcp:admin\",\"system:authenticated\"]}","internal.apis.kcp.io/resource-bindings":"{\"partitions.topology.kcp.io\":{\"n\"` +
	`:\"topology.kcp.io-\"},\"partitionsets.topology.kcp.io\":{\"n\":\"topology.kcp.io-\"},\"workspaces.tenancy.kcp.io\":{\"n\":\"ten` +
	`ancy.kcp.io-\"},\"workspacetypes.tenancy.kcp.io\":{\"n\":\"tenancy.kcp.io-\"}}","internal.tenancy.kcp.io/tenant":"","internal.te` +
	`nancy.kcp.io/type":"root:universal","internal.tenancy.kcp.io/type-ids":"root:universal","kcp.io/path":"root:"},"finalizers":["co` +
	`re.kcp.io/logicalcluster-deletion"]},"spec":{"directlyDeletable":false,"owner":{"apiVersion":"tenancy.kcp.io/v1alpha1","resource` +
	`":"workspaces","name":"","cluster":"","uid":""},"createdBy":{"username":"kcp-admin","groups":["system:kcp:admin","system:authent` +
	`icated"]},"initializers":["root:universal","system:apibindings"]},"status":{"URL":"https://localhost:6443/clusters/","phase":"In` +
	`itializing","conditions":[{"type":"WorkspaceInitialized","status":"False","severity":"Info","lastTransitionTime":"202Z","reason"` +
	`:"InitializerExists","message":"Initializers still exist: [root:universal system:apibindings]"}],"initializers":["root:universal` +
	`","system:apibindings"]}}` +
	// The headers of these, and the rest of a pack.
	"\x01\x01\x08v1alpha2\x00{\"kind\":\"APIBinding\"\x01\x01\x08v1alpha1\x00{\"kind\":\"LogicalCluster\"\x02\x01\x08v1alpha1\x00\x0c" +
	"bmCdly9xXiUp{\"kind\":\"Workspace\"\x01\x02\x02v1\x00\x0aS\x0a\x10kube-root-ca.crt\x12\x00\x1a\x07default\"\x00*$2\x008\x00B\x08" +
	"\x08\x01\x02\x02v1\x00\x0aW\x0a\x10kube-root-ca.crt\x12\x00\x1a\x0bkube-system\"\x00*$\x01\x02\x02v1\x00\x0ak\x0a\x07default\x12" +
	"\x00\x1a\x00\"\x00*$\x10\x00Z&\x0a\x1bkubernetes.io/metadata.name\x12\x07default\x12\x0c\x0a\x0akubernetes\x1a\x08\x0a\x06Active" +
	"\x01\x02\x02v1\x00\x0as\x0a\x0bkube-system\x12\x00\x1a\x00\"\x00*$\x10\x00Z*\x0a\x1bkubernetes.io/metadata.name\x12\x0bkube-syst" +
	"em\x12\x0c\x0a\x0akubernetes\x1a\x08\x0a\x06Active\x01\x02\x02v1\x00\x0aJ\x0a\x07default\x12\x00\x1a\x07default\"\x00*$\x01\x02" +
	"\x02v1\x00\x0aN\x0a\x07default\x12\x00\x1a\x0bkube-system\"\x00*$\x01\x02\x02v1\x00\x0aK\x0a\x0fworkspace-admin\x12\x00\x1a\x00" +
	"\"\x00*$\x10\x00\x12.\x0a\x04User\x12\x19rbac.authorization.k8s.io\x1a\x09kcp-admin\"\x00\x1a7\x0a\x19rbac.authorization.k8s.io" +
	"\x12\x0bClusterRole\x1a\x0dcluster-admin"
