package borgmaster

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

var metricName = regexp.MustCompile(`\bborg_[a-z_]+`)

// declared includes the metrics that have no series yet.
func declared(m *Master) (names []string) {
	descriptions := make(chan *prometheus.Desc, 1000)
	m.meters.registry.Describe(descriptions)
	m.meters.perTask.Describe(descriptions)
	close(descriptions)
	for description := range descriptions {
		names = append(names, metricName.FindAllString(description.String(), 1)...)
	}
	return names
}

func TestTheManualTheAlertsAndTheDashboardNameOnlyRealMetricsAndTheManualAll(t *testing.T) {
	existing, partOfHistogram := declared(startMaster(t)), regexp.MustCompile(`_(bucket|sum|count)$`)
	for _, file := range []string{"monitoring.md", "monitoring/alerts.yml", "monitoring/alerts_test.yml", "monitoring/dashboard.json"} {
		text, err := os.ReadFile("../docs/" + file)
		check(t, err)
		named := metricName.FindAllString(string(text), -1)
		for _, name := range named {
			if !slices.Contains(existing, partOfHistogram.ReplaceAllString(name, "")) {
				t.Errorf("%s names %s, which there is not", file, name)
			}
		}
		for _, name := range existing {
			if file == "monitoring.md" && !slices.Contains(named, name) {
				t.Errorf("docs/%s lacks %s", file, name)
			}
		}
	}
}

// boundedLabels take their values from the code, but for the last two, which are capped.
var boundedLabels = strings.Fields("band cause code kind limit method outcome resource state version owner scheduler")

func TestTheSeriesDoNotGrowWithTheCell(t *testing.T) {
	m := startMaster(t)
	asAdmin := api.NewMasterClient(m.connectionAs(adminOf(t, m)))
	grow := func(from, to int) (series int) {
		check(t, m.replica.Load().term.Load().do(t.Context(), firstUser, func(tx *state.Tx) error {
			for i := from; i < to; i++ {
				name := fmt.Sprint("grown", i)
				check(t, tx.AddUser(name, ""))
				_, err := tx.SetQuota(&api.SetQuotaRequest{Owner: name, Band: "batch", Limits: &cell.Limits{CpuMillis: new(int64(1000))}})
				check(t, err)
				check(t, submit((&cell.JobSpec{Kind: cell.JobSpec_BATCH, Name: name, Shell: "true"}).WithDefaults(name))(tx))
				m.meters.countClaims(m.meters.outsiderLabel(name), state.Outcome{})
			}
			return nil
		}))
		_, _ = asAdmin.Why(t.Context(), &api.WhyRequest{Job: fmt.Sprint("missing", to)}) // It is there to be refused.
		families, err := m.meters.registry.Gather()
		check(t, err)
		for _, family := range families {
			for _, metric := range family.Metric {
				for _, label := range metric.Label {
					if name := label.GetName(); !slices.Contains(boundedLabels, name) {
						t.Errorf("%s has the label %s, whose bound this test does not know", family.GetName(), name)
					}
				}
			}
			if strings.HasPrefix(family.GetName(), "borg_") {
				series += len(family.Metric)
			}
		}
		return series
	}
	if small, large := grow(0, 150), grow(150, 400); small != large {
		t.Errorf("%d series have become %d", small, large)
	}
}
