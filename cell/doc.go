// Package cell is the vocabulary that every part of Borgcell shares: jobs,
// tasks, machines, resources, priorities and their arithmetic.
//
// A message that has been committed or sent is shared and never changed again.
package cell

//go:generate sh -c "cd .. && go run github.com/bufbuild/buf/cmd/buf@v1.75.0 generate --template cell/buf.gen.yaml"
//go:generate go run ../borgmaster/gateway/tidy ../borgmaster/gateway/openapi.swagger.json ../borgmaster/gateway/openapi.json
