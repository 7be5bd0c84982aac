package console

import (
	"cmp"
	"strconv"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/report"
)

func platformTabs() []tab {
	return []tab{{"Status", base + "/platform", true}, {"Tenants", base + "/platform/tenants", true}}
}

type platformBody struct {
	*report.Status
	// Charted is the shard of the Charts.
	Charted string
	Charts  []chart
}

func (v *visit) showPlatform() error {
	status, err := client.Report[report.Status](v.ctx, v.client, rootPath, report.StatusName, "history", "true")
	if err != nil {
		return err
	}
	body := platformBody{Status: status, Charted: cmp.Or(v.param("shard"), status.Shards[0].Name)}
	for _, shard := range status.Shards {
		if shard.Name == body.Charted {
			body.Charts = chartsOf(shard.History)
		}
	}
	return v.show(page{Template: "platform", Title: "Platform", Tab: "Status", Tabs: platformTabs(), Body: body, Command: "coppice status"})
}

func (v *visit) showTenants() error {
	by := cmp.Or(report.Order(v.param("by")), report.ByStorage)
	top, err := client.Report[report.Top](v.ctx, v.client, rootPath, report.TopName, "by", string(by), "limit", strconv.Itoa(pageSize))
	if err != nil {
		return err
	}
	v.warnOfOutages(top.Outages)
	body := struct {
		*report.Top
		By     report.Order
		Orders []report.Order
	}{top, by, report.Orders}
	return v.show(page{
		Template: "tenants", Title: "Heaviest tenants", Tab: "Tenants", Tabs: platformTabs(), Body: body,
		Command: command("coppice", "top", flag("by", string(by))),
	})
}
