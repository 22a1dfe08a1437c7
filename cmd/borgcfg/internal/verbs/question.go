package verbs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"borgcell/cell/api"
	"borgcell/cmd/borgcfg/internal/view"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/operate"
)

const questionHelp = `

Expressions are CEL over the fields that --fields lists. They take 2GiB, 500m, 90%, 1h30m and now:

  borgcfg get tasks --where 'band == "production" && started > now - 1h'
  borgcfg get machines --where 'attrs.zone == "a"' --sort -ram_fraction --columns name,ram_fraction
  borgcfg get tasks --group-by owner,state --sum requested.cpu`

// question is the part of get that asks about one kind of thing.
type question struct {
	*cobra.Command
	app     *app
	request *api.QueryRequest
	// Each of these flags may be given more than once.
	where, sort, columns, groupBy, sum []string
	fields                             bool
	table                              func([]*api.QueryRow) (*view.Table, error)
	// nothing is said of an empty list.
	nothing string
	// watchAll, if set, serves --watch when it is the only flag.
	watchAll func(context.Context) error
}

// kind makes a question. If it has a filter, that may name what to list.
func kind[T proto.Message](a *app, noun, short string, filter *operand, names nameSource, table func([]T) *view.Table) *question {
	plural, _, _ := strings.Cut(noun, " ")
	q := &question{app: a, request: &api.QueryRequest{Kind: plural}, table: tableOfRows(table), nothing: "No " + noun + "."}
	q.Command = &cobra.Command{
		Use: plural, Aliases: []string{strings.TrimSuffix(plural, "s")}, Short: short, Long: short + "." + questionHelp,
		Args: takes(0), ValidArgsFunction: cobra.NoFileCompletions, RunE: a.connected(q.ask),
	}
	if filter != nil {
		q.Use += " [" + filter.name + "]"
		q.Args, q.ValidArgsFunction = takes(0, *filter), a.completeFirst(names)
	}
	flags := q.Flags()
	flags.StringArrayVar(&q.where, "where", nil, "show only those for which `CEL` is true")
	flags.StringArrayVar(&q.sort, "sort", nil, "sort by `FIELDS`; -FIELD puts the largest first")
	flags.StringArrayVar(&q.columns, "columns", nil, "show these `FIELDS`, or expressions, each of which may follow TITLE=")
	flags.StringArrayVar(&q.groupBy, "group-by", nil, "count those that agree on `FIELDS`")
	flags.StringArrayVar(&q.sum, "sum", nil, "add up `FIELDS`, for each group or for all")
	flags.BoolVar(&q.request.Count, "count", false, "only say how many there are")
	flags.Uint32Var(&q.request.Limit, "limit", 0, "show the first `N`")
	flags.Uint32Var(&q.request.Offset, "offset", 0, "pass over the first `N`")
	flags.BoolVarP(&q.request.Watch, "watch", "w", false, "go on to show each change; as JSON, one on each line")
	flags.BoolVar(&q.fields, "fields", false, "list the fields that expressions can name")
	return q
}

func tableOfRows[T proto.Message](table func([]T) *view.Table) func([]*api.QueryRow) (*view.Table, error) {
	return func(rows []*api.QueryRow) (*view.Table, error) {
		statuses, err := api.StatusesOf[T](rows)
		return table(statuses), err
	}
}

// requires is for a kind that is listed only of something.
func (q *question) requires(name operand, names nameSource) {
	q.Use, q.ValidArgsFunction = q.Use+" "+name.name, q.app.completeFirst(names)
	q.Args = func(verb *cobra.Command, args []string) error {
		if q.fields {
			return takes(0, name)(verb, args)
		}
		return takes(1, name)(verb, args)
	}
}

// given returns the flags of the question that are on the command line.
func (q *question) given(names ...string) (given []string) {
	for _, name := range names {
		if q.Flags().Changed(name) {
			given = append(given, "--"+name)
		}
	}
	return given
}

func (q *question) check() error {
	for flag, values := range map[string][]string{"where": q.where, "sort": q.sort, "columns": q.columns, "group-by": q.groupBy, "sum": q.sum} {
		for _, value := range values {
			if strings.TrimSpace(value) == "" { // An unset shell variable must not select everything.
				return fmt.Errorf("--%s is empty", flag)
			}
		}
	}
	if others := q.given("where", "sort", "columns", "group-by", "sum", "count", "limit", "offset", "watch"); q.fields && others != nil {
		return fmt.Errorf("--fields only lists the fields, and takes no %s; --columns chooses among them", others[0])
	}
	if others := q.given("sort", "columns", "sum", "limit", "offset", "watch"); q.request.Count && others != nil {
		return fmt.Errorf("--count takes no %s; --group-by and --sum count too", others[0])
	}
	if q.request.Watch && q.wantsNone() {
		return errors.New("--limit 0 leaves nothing to watch")
	}
	return nil
}

func (q *question) wantsNone() bool { return q.request.Limit == 0 && q.Flags().Changed("limit") }

func (q *question) ask(ctx context.Context, args []string) error {
	if err := q.check(); err != nil {
		return exit.With(exit.Usage, err)
	}
	r := q.request
	_, east := time.Now().Zone()
	r.Name, r.UtcOffset = strings.Join(args, ""), int32(east)
	r.Sort, r.Columns, r.GroupBy, r.Sum = strings.Join(q.sort, ","), strings.Join(q.columns, ","), strings.Join(q.groupBy, ","), strings.Join(q.sum, ",")
	if r.Where = strings.Join(q.where, ") && ("); len(q.where) > 1 {
		r.Where = "(" + r.Where + ")"
	}
	if r.Where != "" {
		q.nothing = "No " + r.Kind + " match."
	}
	switch {
	case q.fields:
		q.request, q.table = &api.QueryRequest{Kind: "fields", Name: r.Kind}, tableOfRows(view.Fields)
	case r.Count:
		return q.count(ctx)
	case r.Watch && q.watchAll != nil && q.given("where", "sort", "columns", "group-by", "sum", "limit", "offset") == nil:
		return q.watchAll(ctx)
	case r.Watch:
		return q.watch(ctx)
	}
	return q.list(ctx)
}

func (q *question) tableOf(columns []*api.QueryColumn, rows []*api.QueryRow) (*view.Table, error) {
	if columns != nil {
		return view.Values(columns, rows), nil
	}
	return q.table(rows)
}

func (q *question) count(ctx context.Context) error {
	q.request.Limit = 1
	return q.app.session.Query(ctx, q.request, func(block *api.QueryPage) error {
		_, err := fmt.Fprintln(q.app.console.Out, block.Matched)
		return err
	})
}

func (q *question) list(ctx context.Context) error {
	a := q.app
	sheet, array, none := &view.Sheet{Out: a.console.Out}, &view.ArrayWriter{Out: a.console.Out}, true
	show := func(block *api.QueryPage) error {
		if none = none && len(block.Rows) == 0; a.output.isJSON() {
			items := make([]json.Marshaler, len(block.Rows))
			for i, row := range block.Rows {
				items[i] = view.RowJSON(block.Columns, row)
			}
			return array.Add(items)
		}
		table, err := q.tableOf(block.Columns, block.Rows)
		if err != nil || none {
			return err
		}
		sheet.AllColumns = sheet.AllColumns || !block.Last || block.Columns != nil
		return sheet.Add(table)
	}
	if !q.wantsNone() {
		if err := a.session.Query(ctx, q.request, show); err != nil {
			return err
		}
	}
	if a.output.isJSON() {
		return array.Close()
	} else if none && !q.wantsNone() {
		a.console.Say("%s", q.nothing)
	}
	return nil
}

type change struct {
	word string
	rows []*api.QueryRow
}

func (q *question) watch(ctx context.Context) error {
	a := q.app
	sheet := &view.Sheet{Out: a.console.Out}
	return a.session.WatchQuery(ctx, q.request, func(changes operate.Changes) error {
		if changes.Gap {
			a.console.Say("Some events are left out here, since there were more than %d at once.", api.MostWatched)
		}
		all := []change{{"added", changes.Added}, {"changed", changes.Changed}, {"removed", changes.Removed}}
		if a.output.isJSON() {
			return q.writeChangesAsJSON(changes.Columns, all)
		} else if changes.First && len(changes.Added) == 0 {
			a.console.Say("%s Watching for some.", q.nothing)
			return nil
		}
		var tables []*view.Table
		for _, c := range all {
			table, err := q.tableOf(changes.Columns, c.rows)
			if err != nil {
				return err
			}
			if !operate.OnlyGrows(q.request) {
				table = table.Prefixed([]string{"AT", "CHANGE"}, time.Now().Format(time.TimeOnly), fmt.Sprintf("%-7s", c.word))
			}
			tables = append(tables, table)
		}
		sheet.AllColumns = changes.Columns != nil
		return sheet.Add(tables...)
	})
}

// writeChangesAsJSON ends with a line that says that the reader now has the whole of an answer.
func (q *question) writeChangesAsJSON(columns []*api.QueryColumn, all []change) error {
	for _, c := range all {
		for _, row := range c.rows {
			if err := view.WriteJSONLine(q.app.console.Out, view.ChangeJSON{Change: c.word, Key: row.Key, Row: view.RowJSON(columns, row)}); err != nil {
				return err
			}
		}
	}
	return view.WriteJSONLine(q.app.console.Out, view.ChangeJSON{Change: "synced"})
}
