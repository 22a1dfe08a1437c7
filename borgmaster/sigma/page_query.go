package sigma

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"

	"borgcell/cell"
	"borgcell/cell/api"
)

// defaultColumns holds the kinds that a session may ask about. Tokens, secrets and versions, which hold specs, are not among them.
var defaultColumns = map[string]string{
	"tasks":    "name, state, machine, attempt, used.cpu, used.ram, reason",
	"jobs":     "name, kind, state, band, replicas, requested.cpu, requested.ram, submitted",
	"machines": "name, state, tasks, cpu_fraction, ram_fraction, attrs",
	"events":   "time, kind, subject, machine, actor, message",
	"allocs":   "name, state, machine, tasks",
	"volumes":  "name, machine",
	"quotas":   "owner, band, state, used.cpu, used.ram",
	"teams":    "name, weight, batch_share, members",
	"users":    "name, role, state, teams",
	"pools":    "name, machines, owners",
	"masters":  "address, state, leader, machines",
}

type example struct{ Question, URL string }

var examples = []example{
	{"Which production tasks are pending, and why?", link("/query", "kind", "tasks", "where", `band == "production" && state == "pending"`, "columns", "name, why")},
	{"Which machines use over 90% of their memory?", link("/query", "kind", "machines", "where", "ram_fraction > 90%", "sort", "-ram_fraction")},
	{"Which jobs waste the most CPU?", link("/query", "kind", "jobs", "sort", "-wasted.cpu", "columns", "name, requested.cpu, used.cpu, wasted.cpu")},
	{"What does each owner run?", link("/query", "kind", "tasks", "where", `state == "running"`, "group", "owner, band", "sum", "requested.cpu, requested.ram")},
	{"Which tasks keep restarting?", link("/query", "kind", "tasks", "where", `state in ["starting", "running"] && attempt > 2`, "sort", "-attempt")},
	{"How large is each zone?", link("/query", "kind", "machines", "group", "attrs.zone", "sum", "capacity.cpu, capacity.ram")},
}

// A value is one cell of an answer.
type value struct {
	Text, URL      string
	Numeric, State bool
}

type answer struct {
	listing[[]value]
	Columns []value
}

func queryPage(v *visit) (page, error) {
	kind, where := splitQuestion(v.param("q"))
	request := v.paged(&api.QueryRequest{
		Kind: cmp.Or(v.param("kind"), kind), Where: cmp.Or(v.param("where"), where), Sort: v.param("sort"),
		Columns: v.param("columns"), GroupBy: v.param("group"), Sum: v.param("sum"),
	})
	content := struct {
		Kinds    []string
		Examples []example
		Request  *api.QueryRequest
		Command  string
		Answer   *part[answer]
		Fields   *part[listing[*api.FieldStatus]]
	}{Kinds: slices.Sorted(maps.Keys(defaultColumns)), Examples: examples, Request: request, Command: commandFor(request)}
	content.Fields = loadList[api.FieldStatus](v, &api.QueryRequest{Kind: "fields", Name: request.Kind})
	if v.URL.RawQuery != "" {
		content.Answer = load(v, func() (answer, error) { return v.answer(request) })
	}
	return page{Template: "query", Title: "Query", Tab: "query", Content: content, Still: true}, nil
}

var (
	kindAndCondition = regexp.MustCompile(`^(\w+)(?:\s+where\s+(.*))?$`)
	bareName         = regexp.MustCompile(`^[\w/-]+$`)
)

// splitQuestion reads what is typed in the box at the top: KIND [where CONDITION], a part of a job's name, or a condition on tasks.
func splitQuestion(question string) (kind, where string) {
	if match := kindAndCondition.FindStringSubmatch(question); match != nil && (defaultColumns[match[1]] != "" || match[2] != "") {
		return match[1], match[2]
	} else if bareName.MatchString(question) {
		return "jobs", `name.contains("` + question + `")`
	}
	return "tasks", question
}

// commandFor returns the same question for a shell.
func commandFor(request *api.QueryRequest) string {
	words := []string{"borgcfg get", request.Kind}
	for _, flag := range [][2]string{{"where", request.Where}, {"columns", request.Columns}, {"group-by", request.GroupBy}, {"sum", request.Sum}, {"sort", request.Sort}} {
		if flag[1] != "" {
			words = append(words, "--"+flag[0], "'"+strings.ReplaceAll(flag[1], "'", `'\''`)+"'")
		}
	}
	return strings.Join(words, " ")
}

func (v *visit) answer(request *api.QueryRequest) (answer, error) {
	if defaultColumns[request.Kind] == "" {
		return answer{}, status.Errorf(codes.InvalidArgument, "Sigma shows no %q: choose a kind above, or use `borgcfg get`", request.Kind)
	}
	grouped := request.GroupBy != "" || request.Sum != ""
	if !grouped {
		request.Columns = cmp.Or(request.Columns, defaultColumns[request.Kind])
	}
	request.Count = request.Kind != "events" && (request.Kind != "tasks" || request.Where != "") // Those would be a scan for nothing.
	found, err := v.query(request)
	var a answer
	for _, column := range found.Columns {
		a.Columns = append(a.Columns, value{Text: column.Title, Numeric: slices.Contains(numericTypes, column.Type)})
	}
	rows := make([][]value, len(found.Rows))
	for i, row := range found.Rows {
		for n, given := range row.Values {
			column, text := found.Columns[n], v.formatValue(given, found.Columns[n].Type)
			rows[i] = append(rows[i], value{text, subjectURL(subjectKind(request.Kind, column.Title), text), a.Columns[n].Numeric, column.Title == "state" && text != ""})
		}
	}
	a.listing = listingOf(v, request, found, rows)
	return a, err
}

var numericTypes = []string{api.NumberType, api.CoresType, api.SizeType, api.FractionType, api.DurationType}

// subjectKind says what a column names, for subjectURL.
func subjectKind(kind, title string) string {
	switch {
	case title == "subject" || title == "name" && (kind == "tasks" || kind == "jobs"):
		return "job"
	case title == "name":
		return strings.TrimSuffix(kind, "s")
	}
	return title
}

func (v *visit) formatValue(given *structpb.Value, unit string) string {
	var items []string
	switch given := given.GetKind().(type) {
	case *structpb.Value_NumberValue:
		return formatNumber(given.NumberValue, unit)
	case *structpb.Value_StringValue:
		if at, err := time.Parse(time.RFC3339, given.StringValue); err == nil && unit == api.TimeType {
			return v.clock(at)
		}
		return given.StringValue
	case *structpb.Value_BoolValue:
		return strconv.FormatBool(given.BoolValue)
	case *structpb.Value_ListValue:
		for _, item := range given.ListValue.Values {
			items = append(items, v.formatValue(item, ""))
		}
	case *structpb.Value_StructValue:
		for _, key := range slices.Sorted(maps.Keys(given.StructValue.Fields)) {
			items = append(items, key+"="+v.formatValue(given.StructValue.Fields[key], ""))
		}
	}
	return strings.Join(items, ", ")
}

func formatNumber(number float64, unit string) string {
	switch unit {
	case api.SizeType:
		return formatSize(int64(number))
	case api.FractionType:
		return formatPercent(number)
	case api.DurationType:
		return cell.FormatDuration(time.Duration(number * float64(time.Second)).Round(time.Second))
	case "": // Inside a list or a map, such as a port.
		return strconv.FormatFloat(number, 'f', -1, 64)
	}
	return formatRounded(number)
}
