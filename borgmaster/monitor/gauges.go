// Package monitor describes a cell to Prometheus: its gauges, how long tasks wait, and the tasks that have metrics of their own.
package monitor

import (
	"github.com/prometheus/client_golang/prometheus"

	"borgcell/cell"
)

// Family is the gauges that one collector reads off the cell when it is scraped.
type Family []*prometheus.Desc

// Gauge adds one to the family.
func (f *Family) Gauge(name, help string, labels ...string) *prometheus.Desc {
	description := prometheus.NewDesc(name, help, labels, nil)
	*f = append(*f, description)
	return description
}

// Collector has read fill in the family's samples at each scrape. They are sent afterwards, so read may hold a lock.
func (f Family) Collector(read func(*Samples)) prometheus.Collector { return collector{f, read} }

type collector struct {
	family Family
	read   func(*Samples)
}

func (c collector) Describe(out chan<- *prometheus.Desc) {
	for _, description := range c.family {
		out <- description
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	var samples Samples
	c.read(&samples)
	for _, s := range samples {
		out <- prometheus.MustNewConstMetric(s.description, prometheus.GaugeValue, s.value, s.labels...)
	}
}

// Samples is the values of gauges.
type Samples []sample

type sample struct {
	description *prometheus.Desc
	value       float64
	labels      []string
}

// Add adds one, with the values of its labels.
func (s *Samples) Add(description *prometheus.Desc, value float64, labels ...string) {
	*s = append(*s, sample{description, value, labels})
}

// AddCounts adds one for each value of a gauge's only label.
func (s *Samples) AddCounts(description *prometheus.Desc, counts map[string]int) {
	for label, count := range counts {
		s.Add(description, float64(count), label)
	}
}

// addAmount adds one for each resource, which is the last label.
func (s *Samples) addAmount(description *prometheus.Desc, amount cell.Amount, resources []cell.Dimension, labels ...string) {
	for _, d := range resources {
		s.Add(description, inUnits(amount[d], d), append(labels[:len(labels):len(labels)], d.String())...)
	}
}

var (
	allResources = []cell.Dimension{cell.CPU, cell.RAM, cell.Disk, cell.GPU}
	measured     = allResources[:2]
)

func inUnits(quantity int64, d cell.Dimension) float64 {
	if d == cell.CPU || d == cell.GPU {
		return float64(quantity) / 1000
	}
	return float64(quantity)
}
