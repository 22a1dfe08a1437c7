package cell

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// Nearest returns the candidate that word is most likely a misspelling of, or "".
func Nearest(word string, candidates []string) string {
	const longestName = 64
	if len(word) > longestName {
		return ""
	}
	best, bound := "", min(3, (len(word)+2)/3)+1
	for _, candidate := range candidates {
		if distance := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(candidate)); distance < bound {
			best, bound = candidate, distance
		}
	}
	return best
}
