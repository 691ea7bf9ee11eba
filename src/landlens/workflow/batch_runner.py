"""Execution of a job on directories of scenes, each into its own subdirectory."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from landlens.engine.progress import track_progress
from landlens.errors import (
    InputError,
    OutputError,
    format_list,
    format_message,
    remove_credentials,
)
from landlens.geometry.crs import parse_crs
from landlens.io.discovery.file_listing import VECTOR_SUFFIXES, list_files
from landlens.io.discovery.scene_pairs import (
    CLOUD_STEM_SUFFIXES,
    HEIGHT_STEM_SUFFIXES,
    LABEL_STEM_SUFFIXES,
    find_auxiliary_scenes,
    group_files_by_scene,
    list_scenes,
)
from landlens.io.gdal.dataset_pool import compute_modification_signature
from landlens.io.input_types import is_path
from landlens.io.inspection import get_input_name
from landlens.io.vector.reader import read_polygons
from landlens.parameters import Parameters, RunOptions
from landlens.workflow.batch_summary import SCENES_FILE, SceneRecord, summarise_batch
from landlens.workflow.job import BatchSpecification, Job, JobSummary
from landlens.workflow.job_context import JobContext
from landlens.workflow.job_result import Result, ResultT, commit_result
from landlens.workflow.output_directory import (
    CACHE_DIRECTORY,
    SUMMARY_FILE,
    OutputDirectory,
    list_argument_paths,
)
from landlens.workflow.polygons.scene_merging import SceneMerger
from landlens.workflow.zonal_statistics import ZONE_POLYGONS_FILE, ZONES_FILE, ZonalTable

_TRUTH, _OUTLINES = "truth", "outlines"
# The per-scene inputs that may be vector files, and that a scene may lack.
_OPTIONAL_ROLES = (_TRUTH, _OUTLINES)
_STEM_SUFFIXES = {
    _TRUTH: LABEL_STEM_SUFFIXES,
    _OUTLINES: (*LABEL_STEM_SUFFIXES, "changes"),
    "height": HEIGHT_STEM_SUFFIXES,
    "before_mask": CLOUD_STEM_SUFFIXES,
    "after_mask": CLOUD_STEM_SUFFIXES,
}
_RECORD_SUFFIX = ".done"

SceneFiles = dict[str, Path | None]
SceneRunner = Callable[
    [Job[Any, Any, Any, Any], Path, RunOptions, Callable[[JobContext, JobSummary], None]], Result
]


@dataclass(frozen=True)
class SceneBatch:
    """Scenes whose files are paired by name across directories.

    Attributes
    ----------
    specification : BatchSpecification
        The job's description of a batch.
    scenes : mapping
        For each scene, its file for each directory parameter, or None if there is none.
    excluded_files : sequence of str
        Unused files among the images that are named like a scene's mask or elevation model.
    """

    specification: BatchSpecification
    scenes: Mapping[str, SceneFiles]
    excluded_files: Sequence[str]

    @classmethod
    def find(
        cls, arguments: Mapping[str, Any], specification: BatchSpecification
    ) -> SceneBatch | None:
        """List the scenes, or return None unless every image argument is a directory of scenes."""
        images: dict[str, dict[str, Path]] = {}
        for role in specification.image_parameters:
            if not (files := list_scenes(arguments[role])):
                return None
            images[role] = files
        excluded_names = {
            files.pop(name).name
            for files in images.values()
            for name in find_auxiliary_scenes(files)
        }
        scenes = _pair_images(images)
        image_paths = {path.resolve() for files in images.values() for path in files.values()}
        for role in specification.auxiliary_parameters:
            if role == _OUTLINES:
                _assign_outlines(scenes, arguments[role])
            elif files := list_scenes(arguments[role], include_vectors=role == _TRUTH):
                unused = {n: path for n, path in files.items() if path.resolve() not in image_paths}
                _assign_auxiliary_files(scenes, role, unused)
        used_names = {path.name for scene in scenes.values() for path in scene.values() if path}
        return cls(specification, scenes, sorted(excluded_names - used_names))

    def build_warnings(self) -> list[str]:
        """Describe the scenes without ground truth and the excluded files."""
        warnings = []
        if unscored := [name for name, files in self.scenes.items() if not files.get(_TRUTH, True)]:
            warnings.append(
                f"Not evaluated, because `truth` has no file of that name: {format_list(unscored)}."
                f" Name each like {unscored[0]}.gpkg or {unscored[0]}_mask.tif."
            )
        if names := [name for name, files in self.scenes.items() if not files.get(_OUTLINES, True)]:
            warnings.append(
                "Uncorrected detections, because `outlines` has no file or subdirectory of that "
                f"name: {format_list(names)}."
            )
        if self.excluded_files:
            warnings.append(
                "Excluded, because they are named like another scene's mask or elevation model: "
                f"{format_list(self.excluded_files)}."
            )
        return warnings

    def compute_signature(self, arguments: Mapping[str, Any]) -> str:
        """Return a hash that changes when any input file does."""
        paths = [path for scene in self.scenes.values() for path in scene.values() if path]
        lists = (value for value in arguments.values() if isinstance(value, list | tuple))
        paths += [Path(item) for items in lists for item in items if is_path(item)]
        files = [str(file) for path in paths for file in [path, *sorted(path.rglob("*"))]]
        files += [os.fspath(v) for v in arguments.values() if isinstance(v, str | os.PathLike)]
        signature = f"{files}{compute_modification_signature(files)}"
        return hashlib.sha256(signature.encode(errors="surrogateescape")).hexdigest()


def _pair_images(images: Mapping[str, Mapping[str, Path]]) -> dict[str, SceneFiles]:
    """Pair the files of each role by name, preferring an exact match to a case-insensitive one."""
    casefolded = {
        role: {name.casefold(): path for name, path in files.items()}
        for role, files in images.items()
    }
    first_role, *other_roles = images
    unpaired_names = (
        name
        for role in other_roles
        for name in images[role]
        if name.casefold() not in casefolded[first_role]
    )
    names = sorted({*images[first_role], *unpaired_names}, key=lambda name: (name.casefold(), name))
    return {
        name: {
            role: images[role].get(name) or casefolded[role].get(name.casefold()) for role in images
        }
        for name in names
    }


def _assign_auxiliary_files(
    scenes: Mapping[str, SceneFiles], role: str, files: Mapping[str, Path]
) -> None:
    candidates_by_scene = group_files_by_scene(files, _STEM_SUFFIXES[role])
    for name, scene in scenes.items():
        candidates = candidates_by_scene.get(name.casefold(), [])
        exact_matches = [path for path in candidates if path.name.startswith(name)]
        scene[role] = next(iter(exact_matches or candidates), None)


def _assign_outlines(scenes: Mapping[str, SceneFiles], outlines: object) -> None:
    """If `outlines` is a directory, assign each scene its vector file or its output directory."""
    if not is_path(outlines) or not (directory := Path(outlines)).is_dir():
        return
    files = {path.name: path for path in list_files(directory, VECTOR_SUFFIXES)}
    _assign_auxiliary_files(scenes, _OUTLINES, files)
    for name, scene in scenes.items():
        if scene[_OUTLINES] is None and (directory / name).is_dir():
            scene[_OUTLINES] = directory / name
    if not any(scene[_OUTLINES] for scene in scenes.values()):
        raise InputError(
            f"`outlines` {directory} has no file or subdirectory that is named after a scene, "
            f"such as {next(iter(scenes))}.gpkg."
        )


def run_batch(
    job: Job[Any, Any, Any, ResultT],
    batch: SceneBatch,
    output_directory: str | os.PathLike[str] | None,
    run_scene: SceneRunner,
    options: RunOptions,
) -> ResultT:
    """Call `run_scene` for every scene of `batch`, and combine the results.

    A scene that fails is reported and does not stop the batch. An interrupted batch with the same
    files and parameters skips the scenes that it completed.
    """
    arguments = job.parameters.to_dict()
    in_memory_inputs = _find_in_memory_inputs(job.parameters)
    settings = {
        **arguments,
        **{name: get_input_name(value) for name, value in in_memory_inputs.items()},
        "scenes": batch.compute_signature(arguments),
    }
    zones, encoding = arguments.get("zones"), arguments.get("encoding")
    zone_features = None if zones is None else read_polygons(zones, encoding=encoding)
    scene_paths = [path for scene in batch.scenes.values() for path in scene.values()]
    input_paths = list_argument_paths([*arguments.values(), *scene_paths])
    # Listed now, because locking the directory deletes the cache of a run with other inputs.
    previous_scenes = _list_completed_scenes(output_directory)
    with JobContext(
        job.name,
        output_directory,
        inputs={"zones": zones, _OUTLINES: arguments.get(_OUTLINES), **in_memory_inputs},
        settings=settings,
        protected_paths=input_paths,
        outputs=[SCENES_FILE] if zones is None else [SCENES_FILE, ZONES_FILE, ZONE_POLYGONS_FILE],
        overwrite=options.get("overwrite", False),
    ) as context:
        root = context.output_directory.path
        for name in previous_scenes - _list_completed_scenes(root):
            OutputDirectory(root / name, job.name, True, input_paths).delete_previous_outputs()

        merger = SceneMerger(root, context.cache_directory, batch.specification)
        records: dict[str, SceneRecord | str] = {}
        for name in batch.scenes:
            record_path = context.cache_directory / f"{name}{_RECORD_SUFFIX}"
            if record_path.exists() and (root / name / SUMMARY_FILE).exists():
                records[name] = SceneRecord.read(record_path)
                merger.register_scene(name)
        pending_names = [name for name in batch.scenes if name not in records]
        quiet = options.get("quiet", False)
        for name in track_progress(pending_names, len(pending_names), "Scenes", quiet):
            try:
                scene_job = _create_scene_job(job, name, batch.scenes[name])
                record = _run_merged_scene(scene_job, root / name, run_scene, options, merger)
            except OutputError:
                raise
            except Exception as error:
                message = str(error) if isinstance(error, InputError) else repr(error)
                records[name] = format_message(remove_credentials(message))
            else:
                record.write(context.cache_directory / f"{name}{_RECORD_SUFFIX}")
                merger.register_scene(name)
                records[name] = record

        out_crs = arguments.get("out_crs")
        metrics, page = summarise_batch(
            context,
            batch.specification,
            {name: records[name] for name in batch.scenes},
            merger,
            zone_features,
            None if out_crs is None else parse_crs(out_crs),
            batch.build_warnings(),
        )
        return commit_result(context, metrics, page, job.result_type)


def _run_merged_scene(
    job: Job[Any, Any, Any, Any],
    directory: Path,
    run_scene: SceneRunner,
    options: RunOptions,
    merger: SceneMerger,
) -> SceneRecord:
    """Run one scene, and merge it while its intermediate rasters exist."""
    contributions: list[tuple[dict[str, float], ZonalTable | None]] = []

    def merge_scene(context: JobContext, summary: JobSummary) -> None:
        if summary.polygons is None:
            contributions.append(({}, summary.zonal_table))
        else:
            contributions.append(
                merger.merge_scene(directory.name, context, summary.polygons, summary.metrics)
            )

    result = run_scene(job, directory, {**options, "quiet": True}, merge_scene)
    return SceneRecord(result.summary, *contributions[0])


def _find_in_memory_inputs(parameters: Parameters) -> dict[str, Any]:
    """Return the inputs that are objects such as a GeoDataFrame, not paths or bounds."""
    values = parameters.to_dict()
    return {
        name: values[name]
        for name, declaration in parameters.get_declarations().items()
        if declaration.value_type in ("raster", "vector", "file")
        and not isinstance(values[name], str | os.PathLike | tuple | list | None)
    }


def _list_completed_scenes(output_directory: str | os.PathLike[str] | None) -> set[str]:
    if output_directory is None:
        return set()
    pattern = f"{CACHE_DIRECTORY}/*/*{_RECORD_SUFFIX}"
    return {path.stem for path in Path(output_directory).glob(pattern)}


def _create_scene_job(
    job: Job[Any, Any, Any, Any], scene_name: str, files: SceneFiles
) -> Job[Any, Any, Any, Any]:
    for role, path in files.items():
        if path is None and role not in _OPTIONAL_ROLES:
            raise InputError(
                f"{getattr(job.parameters, role)} has no scene named {scene_name}. "
                "The files of a scene must have matching names.",
                parameter=role,
            )
    return type(job)(replace(job.parameters, **files), is_batch_scene=True)
