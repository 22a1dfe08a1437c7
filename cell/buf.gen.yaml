version: v2
plugins:
  - local: [go, run, google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12]
    out: .
    opt: module=borgcell
  - local: [go, run, google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2]
    out: .
    opt: module=borgcell
  # A package of its own, so that borgcfg does not link the gateway.
  - local: [go, run, github.com/grpc-ecosystem/grpc-gateway/v2/protoc-gen-grpc-gateway@v2.29.0]
    out: borgmaster/gateway/api
    opt:
      - module=borgcell/cell/api
      - standalone=true
      - allow_patch_feature=false
      - grpc_api_configuration=borgmaster/gateway/routes.yaml
    strategy: all
  - local: [go, run, github.com/grpc-ecosystem/grpc-gateway/v2/protoc-gen-openapiv2@v2.29.0]
    out: borgmaster/gateway
    opt:
      - allow_merge=true
      - merge_file_name=openapi
      - json_names_for_fields=false
      - openapi_naming_strategy=simple
      - simple_operation_ids=true
      - disable_service_tags=true
      - disable_default_errors=true
      - grpc_api_configuration=borgmaster/gateway/routes.yaml
    strategy: all
