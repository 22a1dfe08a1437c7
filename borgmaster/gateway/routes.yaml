# The HTTP route of each method of Master. After a change, run `go generate ./cell`.
# A List method whose path ends in a variable answers with that one item: see the package form.
type: google.api.Service
config_version: 3

http:
  rules:
    # Jobs
    - {selector: borgcell.api.Master.Submit, post: "/v1/jobs", body: "file"}
    - {selector: borgcell.api.Master.ListJobs, get: "/v1/jobs", additional_bindings: [{get: "/v1/jobs/{name=*/*}"}]}
    - {selector: borgcell.api.Master.Stop, delete: "/v1/jobs/{jobs=*/*}", additional_bindings: [{post: "/v1/jobs/stop", body: "*"}]}
    - {selector: borgcell.api.Master.Scale, post: "/v1/jobs/{job=*/*}/scale", body: "*"}
    - {selector: borgcell.api.Master.Trigger, post: "/v1/jobs/{job=*/*}/trigger", body: "*"}
    - {selector: borgcell.api.Master.Rerun, post: "/v1/jobs/{job=*/*}/rerun", body: "*"}
    - {selector: borgcell.api.Master.Steer, post: "/v1/jobs/{job=*/*}/steer", body: "*"}
    - {selector: borgcell.api.Master.Restart, post: "/v1/jobs/{name=*/*}/restart", body: "*", additional_bindings: [{post: "/v1/tasks/{name=*/*/*}/restart", body: "*"}]}
    - {selector: borgcell.api.Master.Rollback, post: "/v1/jobs/{job=*/*}/rollback", body: "*"}
    - {selector: borgcell.api.Master.ListVersions, get: "/v1/jobs/{name=*/*}/versions"}
    - {selector: borgcell.api.Master.Why, get: "/v1/jobs/{job=*/*}/why"}
    - {selector: borgcell.api.Master.Size, get: "/v1/jobs/{job=*/*}/size"}
    - {selector: borgcell.api.Master.WatchJobs, get: "/v1/jobs/watch", additional_bindings: [{get: "/v1/jobs/{jobs=*/*}/watch"}]}
    - {selector: borgcell.api.Master.WatchAddresses, get: "/v1/jobs/{name=*/*}/addresses/watch"}

    # Tasks
    - {selector: borgcell.api.Master.ListTasks, get: "/v1/tasks", additional_bindings: [{get: "/v1/tasks/{name=*/*/*}"}, {get: "/v1/jobs/{name=*/*}/tasks"}]}
    - {selector: borgcell.api.Master.Logs, get: "/v1/jobs/{name=*/*}/logs", additional_bindings: [{get: "/v1/tasks/{name=*/*/*}/logs"}]}
    - {selector: borgcell.api.Master.Copy, get: "/v1/jobs/{name=*/*}/files", additional_bindings: [{get: "/v1/tasks/{name=*/*/*}/files"}]}
    - {selector: borgcell.api.Master.Exec, post: "/v1/exec", body: "*"}
    - {selector: borgcell.api.Master.ListUsage, get: "/v1/usage", additional_bindings: [{get: "/v1/jobs/{name=*/*}/usage"}]}
    - {selector: borgcell.api.Master.ListAllocs, get: "/v1/allocs"}
    - {selector: borgcell.api.Master.ListUnknown, get: "/v1/unknown"}
    - {selector: borgcell.api.Master.StopUnknown, post: "/v1/unknown/stop", body: "*"}

    # Data
    - {selector: borgcell.api.Master.MissingPackages, get: "/v1/packages/missing"}
    - {selector: borgcell.api.Master.UploadPackage, post: "/v1/packages", body: "*"}
    - {selector: borgcell.api.Master.ListSecrets, get: "/v1/secrets"}
    - {selector: borgcell.api.Master.SetSecret, put: "/v1/secrets/{name=*/*}", body: "*"}
    - {selector: borgcell.api.Master.DeleteSecret, delete: "/v1/secrets/{name=*/*}"}
    - {selector: borgcell.api.Master.ListVolumes, get: "/v1/volumes"}
    - {selector: borgcell.api.Master.DeleteVolume, delete: "/v1/volumes/{name=*/*}", additional_bindings: [{delete: "/v1/volumes/{name=*/*/*}"}]}

    # Machines
    - {selector: borgcell.api.Master.ListMachines, get: "/v1/machines", additional_bindings: [{get: "/v1/machines/{name}"}]}
    - {selector: borgcell.api.Master.Forget, delete: "/v1/machines/{machine}"}
    - {selector: borgcell.api.Master.Drain, post: "/v1/machines/{machines}/drain", body: "*"}
    - {selector: borgcell.api.Master.DescribeDrain, get: "/v1/machines/{machines}/drain"}
    - {selector: borgcell.api.Master.Undrain, post: "/v1/machines/{machines}/undrain", body: "*"}
    - {selector: borgcell.api.Master.ListPools, get: "/v1/pools", additional_bindings: [{get: "/v1/pools/{name}"}]}
    - {selector: borgcell.api.Master.SetPool, put: "/v1/pools/{name}", body: "*"}

    # The cell
    - {selector: borgcell.api.Master.Describe, get: "/v1/cell"}
    - {selector: borgcell.api.Master.Health, get: "/v1/status"}
    - {selector: borgcell.api.Master.Query, get: "/v1/query", additional_bindings: [{post: "/v1/query", body: "*"}]}
    - {selector: borgcell.api.Master.WhatIf, post: "/v1/whatif", body: "*"}
    - {selector: borgcell.api.Master.ListEvents, get: "/v1/events", additional_bindings: [{get: "/v1/jobs/{name=*/*}/events"}]}
    - {selector: borgcell.api.Master.ReadSeries, get: "/v1/series"}
    - {selector: borgcell.api.Master.ListCharges, get: "/v1/charges"}
    - {selector: borgcell.api.Master.ListSchedulers, get: "/v1/schedulers"}
    - {selector: borgcell.api.Master.RemoveMaster, delete: "/v1/masters/{address}"}
    - {selector: borgcell.api.Master.Backup, get: "/v1/backup"}

    # Owners
    - {selector: borgcell.api.Master.ListUsers, get: "/v1/users", additional_bindings: [{get: "/v1/users/{name}"}]}
    - {selector: borgcell.api.Master.AddUser, post: "/v1/users", body: "*"}
    - {selector: borgcell.api.Master.RevokeUser, delete: "/v1/users/{name}"}
    - {selector: borgcell.api.Master.SetRole, put: "/v1/users/{name}/role", body: "*"}
    - {selector: borgcell.api.Master.ListTeams, get: "/v1/teams", additional_bindings: [{get: "/v1/teams/{name}"}]}
    - {selector: borgcell.api.Master.SetTeam, patch: "/v1/teams/{name}", body: "*"}
    - {selector: borgcell.api.Master.MapOwner, put: "/v1/owners/{owner}/unix", body: "*"}
    - {selector: borgcell.api.Master.ListQuotas, get: "/v1/quotas"}
    - {selector: borgcell.api.Master.SetQuota, patch: "/v1/quotas/{owner}/{band}", body: "*"}

    # Credentials
    - {selector: borgcell.api.Master.ListTokens, get: "/v1/tokens", additional_bindings: [{get: "/v1/tokens/{name}"}]}
    - {selector: borgcell.api.Master.CreateToken, post: "/v1/tokens", body: "*"}
    - {selector: borgcell.api.Master.RevokeToken, delete: "/v1/tokens/{id}"}
    - {selector: borgcell.api.Master.Login, post: "/v1/login", body: "*"}
    - {selector: borgcell.api.Master.Renew, post: "/v1/renew", body: "*"}
    - {selector: borgcell.api.Master.CreateLink, post: "/v1/links", body: "*"}
    - {selector: borgcell.api.Master.OpenSession, post: "/v1/sessions", body: "*"}
    - {selector: borgcell.api.Master.EndSession, delete: "/v1/sessions/{id}"}
