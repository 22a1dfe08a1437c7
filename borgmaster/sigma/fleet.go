package sigma

import (
	"cmp"
	"html"
	"html/template"
	"maps"
	"slices"
	"strconv"
	"strings"

	"borgcell/cell/api"
)

const (
	// mostGroups is how many groups a map shows apart.
	mostGroups = 24
	shades     = 6
	byPool     = "(pool)"
	byNothing  = "(nothing)"
)

// A measure is what a map can be coloured by.
type measure struct {
	Key, Label string
	of         func(*api.MachineStatus) float64
}

var measures = []measure{
	{"cpu-allocated", "CPU allocated", func(m *api.MachineStatus) float64 {
		return fraction(m.Allocated.GetCpuMillis(), m.Capacity.GetCpuMillis())
	}},
	{"ram-allocated", "memory allocated", func(m *api.MachineStatus) float64 {
		return fraction(m.Allocated.GetRamBytes(), m.Capacity.GetRamBytes())
	}},
	{"gpu-allocated", "GPUs allocated", func(m *api.MachineStatus) float64 {
		return fraction(m.Allocated.GetGpuMillis(), m.Capacity.GetGpuMillis())
	}},
	{"cpu", "CPU used", (*api.MachineStatus).GetCpuFraction},
	{"ram", "memory used", (*api.MachineStatus).GetRamFraction},
	{"reclaimed", "CPU reclaimed", func(m *api.MachineStatus) float64 {
		return fraction(m.Reclaimed.GetCpuMillis(), m.Capacity.GetCpuMillis())
	}},
}

// A fleet is the map of machines.
type fleet struct {
	Groups []*group
	// Size is the style of a tile: the more machines, the smaller.
	Size     string
	By       string
	Choices  []string
	Measure  measure
	Measures []measure
}

type group struct {
	Name, URL       string
	Count, Troubled uint32
	Mean            float64
	// Broad is set if it has so many of the machines that it needs a row to itself.
	Broad bool
	tiles []tile
	named bool
}

type tile struct {
	machine string
	value   float64
	// trouble is empty, or a word that stands in place of the value.
	trouble string
}

func troubleOf(m *api.MachineStatus) string {
	switch {
	case m.State != "up":
		return m.State
	case slices.ContainsFunc(m.Notes, func(note string) bool {
		return strings.HasPrefix(note, "quarantined") || strings.HasPrefix(note, "takes no new tasks")
	}):
		return "faulty"
	}
	return ""
}

func (v *visit) loadFleet(where string) *part[fleet] {
	return load(v, func() (fleet, error) {
		machines, err := list[api.MachineStatus](v, &api.QueryRequest{Kind: "machines", Where: where})
		return newFleet(machines.Rows, v.param("by"), v.param("show")), err
	})
}

func newFleet(machines []*api.MachineStatus, by, show string) fleet {
	choices, best := groupings(machines)
	f := fleet{By: cmp.Or(by, best), Choices: choices, Measures: measures, Size: "dots"}
	f.Measure = measures[max(slices.IndexFunc(measures, func(m measure) bool { return m.Key == show }), 0)]
	if !slices.Contains(f.Choices, f.By) {
		f.Choices = append(f.Choices, f.By)
	}
	for size, most := range []int{2500, 400, 40} {
		if len(machines) <= most {
			f.Size = []string{"small", "large", "named"}[size]
		}
	}
	byValue := map[string]*group{}
	for _, m := range machines {
		value := valueOf(m, f.By)
		if byValue[value] == nil {
			byValue[value] = newGroup(f.By, value)
		}
		byValue[value].add(tile{m.Name, f.Measure.of(m), troubleOf(m)})
	}
	f.Groups = foldGroups(slices.Collect(maps.Values(byValue)))
	for _, g := range f.Groups {
		g.named, g.Broad = f.Size == "named", len(g.tiles)*len(f.Groups) > 2*len(machines)
		g.sortTiles()
	}
	return f
}

// foldGroups sorts groups by name. Of too many, it keeps those with most trouble and then the largest, and joins the rest.
func foldGroups(groups []*group) []*group {
	slices.SortFunc(groups, func(a, b *group) int {
		return cmp.Or(cmp.Compare(b.Troubled, a.Troubled), cmp.Compare(b.Count, a.Count), byName(a, b))
	})
	kept := groups[:min(len(groups), mostGroups)]
	if slices.SortFunc(kept, byName); len(groups) == len(kept) {
		return kept
	}
	others := &group{Name: countOf(len(groups)-len(kept), "other")}
	for _, g := range groups[len(kept):] {
		others.add(g.tiles...)
	}
	return append(kept, others)
}

// byName puts rack 9 before rack 10.
func byName(a, b *group) int {
	stem := func(g *group) string { return strings.TrimRight(g.Name, "0123456789") }
	return cmp.Or(cmp.Compare(stem(a), stem(b)), len(a.Name)-len(b.Name), cmp.Compare(a.Name, b.Name))
}

// groupings returns all that machines can be grouped by, and what makes the best map: zone, or else what gives the fewest groups.
func groupings(machines []*api.MachineStatus) (choices []string, best string) {
	values := map[string]map[string]bool{byPool: {}}
	for _, m := range machines {
		values[byPool][m.Pool] = true
		for key, value := range m.Attrs {
			if values[key] == nil {
				values[key] = map[string]bool{}
			}
			values[key][value] = true
		}
	}
	choices, best = slices.Sorted(maps.Keys(values)), byNothing
	fewest := mostGroups + 1
	for _, key := range choices {
		if count := len(values[key]); key == "zone" {
			best, fewest = key, 0
		} else if count > 1 && count < fewest {
			best, fewest = key, count
		}
	}
	return append([]string{byNothing}, choices...), best
}

func valueOf(m *api.MachineStatus, by string) string {
	if by == byPool {
		return m.Pool
	}
	return m.Attrs[by]
}

func newGroup(by, value string) *group {
	field, word := "attrs["+strconv.Quote(by)+"]", by
	if by == byPool {
		field, word = "pool", "pool"
	}
	switch {
	case by == byNothing:
		return &group{Name: "all machines"}
	case value == "":
		return &group{Name: "no " + word}
	}
	return &group{Name: word + " " + value, URL: link("/machines", "where", field+" == "+strconv.Quote(value))}
}

func (g *group) add(tiles ...tile) {
	for _, t := range tiles {
		if g.Count++; t.trouble != "" {
			g.Troubled++
		}
		g.Mean += (t.value - g.Mean) / float64(g.Count)
	}
	g.tiles = append(g.tiles, tiles...)
}

// sortTiles puts trouble first. Tiles that are too small for a name are ordered by value, which makes their group a histogram.
func (g *group) sortTiles() {
	slices.SortStableFunc(g.tiles, func(a, b tile) int {
		if order := cmp.Compare(b.trouble, a.trouble); order != 0 || g.named {
			return order
		}
		return cmp.Compare(b.shade(), a.shade())
	})
}

// shade is 0 for nothing, then one for each fifth.
func (t tile) shade() int {
	if t.value <= 0 {
		return 0
	}
	return min(1+int(t.value*(shades-1)), shades-1)
}

// Tiles is written by hand, since a template takes ten times as long over thousands.
func (g *group) Tiles() template.HTML {
	var out strings.Builder
	for _, t := range g.tiles {
		name, class, text := html.EscapeString(t.machine), "s"+strconv.Itoa(t.shade()), formatPercent(t.value)
		if t.trouble != "" {
			text = html.EscapeString(t.trouble)
			class = text
		}
		out.WriteString(`<a class="` + class + `" href="` + html.EscapeString(subjectURL("machine", t.machine)) + `" `)
		if g.named {
			out.WriteString(`><b>` + name + `</b> ` + text + `</a>`)
		} else { // The table is the keyboard's way to these.
			out.WriteString(`tabindex="-1" title="` + name + `: ` + text + `"></a>`)
		}
	}
	return template.HTML(out.String())
}
