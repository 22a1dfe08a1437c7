// Command tidy turns what protoc-gen-openapiv2 writes into a description of what the gateway serves:
// streams in their forms, names as one path parameter for each part, errors and tokens.
//
//	tidy GENERATED OUT
//
// It removes GENERATED.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"

	"borgcell/borgmaster/gateway/form"
)

const preamble = `{
  "info": {"title": "Borgcell", "version": "v1", "description": "The API of a cell, on each master's HTTP port. A body or a response of application/x-ndjson is one message on each line, and a stream that fails ends with an Error."},
  "schemes": ["https"],
  "securityDefinitions": {"token": {"type": "apiKey", "in": "header", "name": "Authorization", "description": "Bearer, a space, and a token from borgcfg token create api."}},
  "security": [{"token": []}],
  "definitions": {"Error": {"type": "object", "properties": {"error": {"type": "object", "properties": {
    "code": {"type": "string", "description": "gRPC's, such as NOT_FOUND."}, "message": {"type": "string"}}}}}}
}`

type document struct {
	Swagger             string                           `json:"swagger"`
	Info                json.RawMessage                  `json:"info"`
	Schemes             []string                         `json:"schemes"`
	Consumes            []string                         `json:"consumes"`
	Produces            []string                         `json:"produces"`
	SecurityDefinitions json.RawMessage                  `json:"securityDefinitions"`
	Security            json.RawMessage                  `json:"security"`
	Paths               map[string]map[string]*operation `json:"paths"`
	Definitions         map[string]json.RawMessage       `json:"definitions"`
}

type operation struct {
	ID          string              `json:"operationId"`
	Summary     string              `json:"summary,omitempty"`
	Description string              `json:"description,omitempty"`
	Consumes    []string            `json:"consumes,omitempty"`
	Produces    []string            `json:"produces,omitempty"`
	Parameters  []json.RawMessage   `json:"parameters,omitempty"`
	Responses   map[string]response `json:"responses"`
}

type parameter struct{ Name, In, Pattern, Description string }

type response struct {
	Description string `json:"description"`
	Schema      schema `json:"schema"`
}

type schema struct {
	Ref        string            `json:"$ref,omitempty"`
	Type       string            `json:"type,omitempty"`
	Items      *schema           `json:"items,omitempty"`
	Properties map[string]schema `json:"properties,omitempty"`
}

const definitions = "#/definitions/"

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: tidy GENERATED OUT")
	}
	if err := tidy(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func tidy(generated, out string) error {
	var d document
	data, err := os.ReadFile(generated)
	if err := errors.Join(err, json.Unmarshal(data, &d), json.Unmarshal([]byte(preamble), &d)); err != nil {
		return err
	}
	paths := map[string]map[string]*operation{}
	for generatedPath, operations := range d.Paths {
		for verb, o := range operations {
			path, err := o.splitNames(generatedPath)
			if err := errors.Join(err, d.describeResponses(o, path)); err != nil {
				return fmt.Errorf("%s: %w", o.ID, err)
			}
			if paths[path] == nil {
				paths[path] = map[string]*operation{}
			}
			paths[path][verb] = o
		}
	}
	d.Paths = paths
	if data, err = json.MarshalIndent(d, "", " "); err != nil {
		return err
	}
	return errors.Join(os.WriteFile(out, append(data, '\n'), 0o644), os.Remove(generated))
}

// splitNames returns the path with a parameter for each segment, since OpenAPI has none that spans a slash.
// They are named alike on every path, since it also forbids two paths that differ only in that.
func (o *operation) splitNames(path string) (string, error) {
	var parameters []json.RawMessage
	for _, raw := range o.Parameters {
		var p parameter
		if err := json.Unmarshal(raw, &p); err != nil {
			return "", err
		}
		if strings.Contains(p.Description, "(streaming inputs)") {
			o.Consumes = []string{form.Lines.MediaType()}
		}
		if p.In != "path" {
			parameters = append(parameters, raw)
			continue
		}
		names := []string{"name"}
		if segments := strings.Count(p.Pattern, "+"); segments > 1 {
			names = []string{"owner", "name", "index"}[:segments]
		} else if p.Name == "owner" || p.Name == "band" {
			names[0] = p.Name
		}
		path = strings.Replace(path, "{"+p.Name+"}", "{"+strings.Join(names, "}/{")+"}", 1)
		for _, name := range names {
			parameters = append(parameters, fmt.Appendf(nil, `{"name": %q, "in": "path", "required": true, "type": "string"}`, name))
		}
	}
	o.Parameters = parameters
	return path, nil
}

func (d *document) describeResponses(o *operation, path string) error {
	reply := o.Responses["200"].Schema
	if message, streams := reply.Properties["result"]; streams {
		f := form.Of(strings.TrimRight(o.ID, "0123456789"), path) // A method's further routes are numbered.
		reply, o.Produces = message, []string{f.MediaType()}
		switch f {
		case form.Text:
			o.Produces = append(o.Produces, form.Lines.MediaType())
		case form.File:
			reply = schema{Type: "file"}
		case form.Item:
			var page schema
			if err := json.Unmarshal(d.Definitions[strings.TrimPrefix(message.Ref, definitions)], &page); err != nil {
				return err
			}
			for _, field := range page.Properties {
				if field.Items != nil {
					reply = schema{Ref: field.Items.Ref}
				}
			}
		}
	}
	o.Responses = map[string]response{"200": {"Done.", reply}, "default": {"Refused or failed.", schema{Ref: definitions + "Error"}}}
	return nil
}
