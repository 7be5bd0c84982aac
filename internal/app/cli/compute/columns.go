package compute

import (
	"fmt"
	"slices"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
)

type columns = []apisv1alpha1.PrinterColumn

func text(name, expression string) apisv1alpha1.PrinterColumn {
	return apisv1alpha1.PrinterColumn{Name: name, Type: "string", Expression: expression}
}

func wide(name, expression string) apisv1alpha1.PrinterColumn {
	return apisv1alpha1.PrinterColumn{Name: name, Type: "string", Expression: expression, Priority: 1}
}

// joined is the text of each item of an optional list, which is x. It stops after ten, which bounds the expression's cost.
func joined(list, item, empty string) string {
	const format = "%[1]s.size() == 0 ? %[3]s : " +
		"[0, 1, 2, 3, 4, 5, 6, 7, 8, 9].map(i, i < %[1]s.size(), %[1]s[i]).map(x, %[2]s).join(',') + " +
		"(%[1]s.size() > 10 ? ',...' : '')"
	return fmt.Sprintf(format, list+".orValue([])", item, empty)
}

// selector turns {"a":"b"} into a=b. No label has any of the characters that it removes.
func selector(labels string) apisv1alpha1.PrinterColumn {
	return wide("Selector", "'%s'.format(["+labels+`.orValue({})]).replace('"', '').replace('{', '').replace('}', '').replace(':', '=')`)
}

func containers(template string) columns {
	list := template + ".?spec.?containers"
	return columns{wide("Containers", joined(list, "x.name", "''")), wide("Images", joined(list, "x.?image.orValue('')", "''"))}
}

// The columns are kube-apiserver's.
var (
	age       = apisv1alpha1.PrinterColumn{Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp"}
	ready     = text("Ready", "string(self.?status.?readyReplicas.orValue(0)) + '/' + string(self.?spec.?replicas.orValue(1))")
	addresses = func(empty string) string {
		return joined("self.?status.?loadBalancer.?ingress", "x.?ip.orValue(x.?hostname.orValue(''))", empty)
	}

	deploymentColumns = slices.Concat(columns{
		ready, text("Up-to-date", "self.?status.?updatedReplicas.orValue(0)"),
		text("Available", "self.?status.?availableReplicas.orValue(0)"), age,
	}, containers("self.?spec.?template"), columns{selector("self.?spec.?selector.?matchLabels")})

	statefulSetColumns = slices.Concat(columns{ready, age}, containers("self.?spec.?template"))

	jobColumns = slices.Concat(columns{
		text("Status", "self.?status.?conditions.orValue([]).exists(x, x.?type.orValue('') == 'Failed') ? 'Failed' : "+
			"self.?status.?completionTime.hasValue() ? 'Complete' : self.?spec.?suspend.orValue(false) ? 'Suspended' : "+
			"self.?status.?startTime.hasValue() ? 'Running' : 'Pending'"),
		text("Completions", "string(self.?status.?succeeded.orValue(0)) + '/' + string(self.?spec.?completions.orValue(1))"),
		text("Duration", "self.?status.?completionTime.hasValue() ? string(self.status.completionTime - self.status.startTime) : ''"),
		age,
	}, containers("self.?spec.?template"))

	cronJobColumns = slices.Concat(columns{
		text("Schedule", "self.?spec.?schedule"), text("Timezone", "self.?spec.?timeZone.orValue('<none>')"),
		text("Suspend", "self.?spec.?suspend.orValue(false) ? 'True' : 'False'"), text("Active", "self.?status.?active.orValue([]).size()"),
		{Name: "Last Schedule", Type: "date", JSONPath: ".status.lastScheduleTime"}, age,
	}, containers("self.?spec.?jobTemplate.?spec.?template"))

	serviceColumns = columns{
		text("Type", "self.?spec.?type"), text("Cluster-IP", "self.?status.?clusterIP.orValue('<pending>')"),
		text("External-IP", "self.?spec.?type.orValue('') == 'LoadBalancer' ? ("+addresses("'<pending>'")+") : "+
			joined("self.?spec.?externalIPs", "x", "self.?spec.?externalName.orValue('<none>')")),
		text("Port(s)", joined("self.?status.?ports", port, "("+joined("self.?spec.?ports", port, "'<none>'")+")")),
		age, selector("self.?spec.?selector"),
	}

	ingressColumns = columns{
		text("Class", "self.?spec.?ingressClassName.orValue('<none>')"),
		text("Hosts", joined("self.?spec.?rules", "x.?host.orValue('*')", "'*'")),
		text("Address", addresses("''")), text("Ports", "self.?spec.?tls.orValue([]).size() > 0 ? '80, 443' : '80'"), age,
	}

	claimColumns = columns{
		text("Status", "self.?status.?phase.orValue('Pending')"), text("Volume", "self.?status.?volumeName.orValue('')"),
		{Name: "Capacity", Type: "string", JSONPath: ".status.capacity.storage"},
		text("Access Modes", joined("self.?status.?accessModes",
			"x == 'ReadWriteOnce' ? 'RWO' : x == 'ReadOnlyMany' ? 'ROX' : x == 'ReadWriteMany' ? 'RWX' : 'RWOP'", "''")),
		text("StorageClass", "self.?status.?storageClassName.orValue('')"), age,
	}
)

const port = "string(x.port) + (has(x.nodePort) ? ':' + string(x.nodePort) : '') + '/' + x.?protocol.orValue('TCP')"
