package query

import (
	"fmt"
	"regexp"
	"strings"

	"borgcell/cell"
	"borgcell/cell/api"
)

// quantityFunction stands for a number with a unit, until what it is compared with shows whether 5m is cores or minutes.
const quantityFunction = "quantity"

const quoted = `(?s:[rR]"[^"]*"|[rR]'[^']*'|""".*?"""|'''.*?'''|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')`

var (
	// Quoted text, names and CEL's own numbers are matched only to be passed over.
	quantities  = regexp.MustCompile(quoted + `|[A-Za-z_]\w*|0[xX]\w+|[\d.]*\d[eE][-+]?\d+|\d+[uU]\b|(\d*\.?\d+[A-Za-z][\w.]*)|(\d*\.?\d+)%(\s*[\w(.])?`)
	punctuation = regexp.MustCompile(quoted + `|[,()\[\]{}]`)
	titled      = regexp.MustCompile(`(?s)^([A-Za-z_]\w*)\s*=([^=].*)$`)
)

// toPlainCEL rewrites 2GiB, 1h30m and 90%, none of which CEL could parse.
func toPlainCEL(source string) string {
	return quantities.ReplaceAllStringFunc(source, func(token string) string {
		switch parts := quantities.FindStringSubmatch(token); {
		case parts[1] != "":
			return quantityFunction + `("` + token + `")`
		case parts[2] != "" && parts[3] == "": // With an operand after it, % is the remainder.
			return parts[2] + "e-2"
		}
		return token
	})
}

// splitList splits at the commas that are in no quotes or brackets.
func splitList(list string) (items []string) {
	if strings.TrimSpace(list) == "" {
		return nil
	}
	start, depth := 0, 0
	for _, at := range punctuation.FindAllStringIndex(list, -1) {
		switch list[at[0]] {
		case '(', '[', '{':
			depth++
		case ')', ']', '}':
			depth--
		case ',':
			if depth == 0 {
				items, start = append(items, strings.TrimSpace(list[start:at[0]])), at[1]
			}
		}
	}
	return append(items, strings.TrimSpace(list[start:]))
}

// cutTitle reads TITLE=EXPRESSION. A bare expression is its own title.
func cutTitle(item string) (title, source string) {
	if parts := titled.FindStringSubmatch(item); parts != nil {
		return parts[1], parts[2]
	}
	return item, item
}

// parseQuantity reads written as a job file would. With no unit to go by, it is a duration if it can be.
func parseQuantity(written, unit string) (value, string, error) {
	switch unit {
	case api.SizeType:
		bytes, err := cell.ParseSize(written)
		return number(bytes), unit, err
	case api.CoresType:
		millis, err := cell.ParseCPU(written)
		return number(float64(millis) / 1000), unit, err
	case api.DurationType, api.TimeType:
		span, err := cell.ParseDuration(written)
		return value{form: durationForm, number: float64(span.Milliseconds())}, api.DurationType, err
	}
	for _, unit := range []string{api.DurationType, api.SizeType} {
		if v, unit, err := parseQuantity(written, unit); err == nil {
			return v, unit, nil
		}
	}
	return value{}, "", fmt.Errorf("%s is neither a size, such as 2GiB, nor a duration, such as 1h30m", written)
}
