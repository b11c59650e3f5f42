"""Finding the template that a call names, with the workflow's `templateDefaults` merged in."""

import msgspec

from app.errors import quoted
from app.formats.argo.fields import template_warnings
from app.formats.argo.leaves import DURATION_ANNOTATION
from app.formats.argo.manifests import Library, Manifests
from app.formats.argo.merging import ARGO_KEYS, merged
from app.formats.argo.parameters import Scope, UnknownShapeError, known
from app.formats.argo.schema import WHAT, Call, Document, Template
from app.formats.documents import shaped
from app.formats.warnings import Warnings

_TYPES = (
    "container",
    "containerSet",
    "dag",
    "data",
    "http",
    "plugin",
    "resource",
    "script",
    "steps",
    "suspend",
)
_OF_LEAVES_ONLY = {"retryStrategy", "timeout", "activeDeadlineSeconds", DURATION_ANNOTATION}


class Templates:
    """A template is read when it is first called, so one that is never called cannot refuse the file."""

    def __init__(self, manifests: Manifests, warnings: Warnings) -> None:
        self._libraries = manifests.libraries
        self._defaults = manifests.spec.template_defaults
        self._defaults_size = len(msgspec.json.encode(self._defaults))
        self._warnings = warnings
        self._read: dict[int, Template] = {}

    def called_by(self, call: Call, scope: Scope, library: Library) -> tuple[Template, Library]:
        """The template, and the library in which its own calls are looked up."""
        document, library = self._find(call, scope, library)
        if id(document) not in self._read:
            scope.budget.spend(self._defaults_size)
            self._read[id(document)] = self._template(document, call.name)
        return self._read[id(document)], library

    def _find(self, call: Call, scope: Scope, library: Library) -> tuple[Document, Library]:
        if call.inline is not None:
            return call.inline, library
        name = call.template
        if reference := call.template_ref:
            key = (known(scope.fill(reference.name), "its templateRef"), reference.cluster_scope)
            if key not in self._libraries:
                raise UnknownShapeError(
                    f"its templateRef {quoted(key[0])} is not in the file; add it as another YAML document"
                )
            name, library = reference.template, self._libraries[key]
        name = known(scope.fill(name), "its template")
        if name not in library:
            raise UnknownShapeError(f"the template {quoted(name)} is not defined")
        return library[name], library

    def _template(self, own: Document, call_name: str) -> Template:
        # Defaults for another type of template do not change this one's type.
        defaults = {
            name: value for name, value in self._defaults.items() if name in own or name not in _TYPES
        }
        document = merged(defaults, own, ARGO_KEYS) | {"name": own.get("name") or call_name}
        template = shaped(document, Template, WHAT)
        for warning in template_warnings(document):
            self._warnings.add(warning, template.name)
        if not template.is_leaf:
            stated = {*own, *own.get("annotations", ()), *own.get("metadata", {}).get("annotations", ())}
            for name in sorted(stated & _OF_LEAVES_ONLY):
                message = f"`{name}` on a `dag` or `steps` template is left out: only each task's own counts"
                self._warnings.add(message, template.name)
        return template
