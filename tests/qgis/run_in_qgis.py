"""Headless tests of the plugin, for QGIS's own Python: `make test-qgis` runs them."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path

from qgis import core

LANDLENS = os.environ["LANDLENS"]
SIMULATION_SCRIPT = """
import sys
from pathlib import Path
from landlens.demo.inputs import build_demo_grid, write_raster
from landlens.demo.synthetic.village import Village

pixels = Village.generate(90, 72, seed=7).render(0.3)
write_raster(Path(sys.argv[1]), pixels, build_demo_grid(*pixels.shape[1:], 0.3))
"""


class PluginTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.directory = Path(cls.enterClassContext(tempfile.TemporaryDirectory(" plugin")))
        cls.image = cls.directory / "ortho.tif"
        python = Path(LANDLENS).with_name("python")
        subprocess.run([python, "-c", SIMULATION_SCRIPT, cls.image], check=True)
        subprocess.run([LANDLENS, "qgis-plugin", "-o", cls.directory / "plugin.zip"], check=True)
        zipfile.ZipFile(cls.directory / "plugin.zip").extractall(cls.directory)
        sys.path.append(str(cls.directory))
        cls.plugin = __import__("landlens_processing").classFactory(None)
        cls.plugin.initGui()
        cls.addClassCleanup(cls.plugin.unload)

    def run_algorithm(self, name, output_name, feedback=None, **parameters):
        algorithm = core.QgsApplication.processingRegistry().createAlgorithmById(f"landlens:{name}")
        self.context = core.QgsProcessingContext()
        self.context.setProject(core.QgsProject.instance())
        parameters["out"] = str(self.directory / output_name)
        self.assertEqual(algorithm.checkParameterValues(parameters, self.context), (True, ""))
        feedback = feedback or core.QgsProcessingFeedback()
        return algorithm.run(parameters, self.context, feedback, catchExceptions=False)[0]

    def read_summary(self, output_name):
        return json.loads((self.directory / output_name / "summary.json").read_bytes())

    def test_provider_has_an_algorithm_per_job(self):
        algorithms = {item.name(): item for item in self.plugin.provider.algorithms()}
        self.assertLessEqual({"change", "classify", "fuse", "measure", "mosaic"}, set(algorithms))
        self.assertIn("irmad", algorithms["change"].parameterDefinition("method").options())
        self.assertEqual(algorithms["fuse"].parameterDefinition("fine").type(), "file")

    def test_measure_loads_styled_layers_and_accepts_unsaved_edits(self):
        feedback, percentages = core.QgsProcessingFeedback(), []
        feedback.progressChanged.connect(percentages.append)
        image = core.QgsRasterLayer(str(self.image))
        results = self.run_algorithm("measure", "model", feedback, image=image, min_area=5)
        self.assertTrue(Path(results["report"]).is_file())
        self.assertIn(100, percentages)
        paths = {Path(path).name: path for path in self.context.layersToLoadOnCompletion()}
        raster = core.QgsRasterLayer(paths["buildings.tif"])
        self.assertEqual(raster.renderer().type(), "paletted")
        layer = core.QgsProcessingUtils.mapLayerFromString(paths["buildings.gpkg"], self.context)
        self.assertTrue(layer.loadDefaultStyle()[1])
        count = self.read_summary("model")["building_count"]
        self.assertEqual(layer.featureCount(), count)

        layer.startEditing()
        layer.deleteFeature(next(layer.getFeatures()).id())
        context = self.context  # It owns the layer.
        self.run_algorithm("measure", "edited", image=image, outlines=layer)
        self.assertEqual(self.read_summary("edited")["building_count"], count - 1)
        del context

    def test_change_passes_choices_and_negative_flags(self):
        pair = {"before": str(self.image), "after": str(self.image)}
        self.run_algorithm("change", "change", method="cva", align=False, **pair)
        settings = self.read_summary("change")["settings"]
        self.assertEqual(
            [settings[key] for key in ("method", "align", "clean")], ["cva", False, True]
        )

    def test_cancellation_stops_the_command(self):
        feedback = core.QgsProcessingFeedback()
        feedback.progressChanged.connect(feedback.cancel)
        self.assertEqual(
            self.run_algorithm("measure", "cancelled", feedback, image=str(self.image)), {}
        )
        self.assertFalse((self.directory / "cancelled" / "summary.json").exists())

    def test_command_error_is_raised_with_its_message(self):
        with self.assertRaisesRegex(core.QgsProcessingException, "--threshold must be in"):
            self.run_algorithm("measure", "failed", image=str(self.image), threshold=1)


if __name__ == "__main__":
    application = core.QgsApplication([], False)
    application.initQgis()
    unittest.main()
