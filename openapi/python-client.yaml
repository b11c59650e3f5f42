project_name_override: berth-client
package_name_override: berth_client
literal_enums: true
content_type_overrides:
  application/problem+json: application/json
