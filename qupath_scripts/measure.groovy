// Writes figures onto each annotation or TMA core.
//   QuPath script -p project.qpproj --save measure.groovy --args server=HOST:PORT
// With no scope it measures your annotations, or else the TMA cores, or else the whole slide.
// docs/qupath-scripting.md lists the shared arguments. For Run > Run for project, give them all here.
def arguments = ['model=', 'scope=']

def library = new GroovyClassLoader(getClass().classLoader)
library.addClasspath(new File(getProperty('qupath.script.file')).parent)
library.loadClass('slidequery.app.Headless').run('measure', this, arguments)
