// Run this once (Run > Run). QuPath then has the menu Extensions > slidequery, now and at every start.
// Keep this folder where it is.
def folder = new File(getProperty('qupath.script.file')).parentFile
def library = new GroovyClassLoader(getClass().classLoader)
library.addClasspath(folder.path)
library.loadClass('slidequery.app.Setup').run(folder, this)
